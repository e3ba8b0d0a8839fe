name: tickets
