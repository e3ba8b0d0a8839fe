name: showroom
app: showroom_app:app
