from rollmark.history.export import points
from rollmark.history.series import read_series

HEADER = "test,metric,time,value\n"


def rows(store, *columns):
    found = [point for series in read_series(store, None, None, None) for point in points(series)]
    return [tuple(point[column] for column in columns) for point in found]
