"""The dispatcher: keys, schemas, operators, plans and the loading of device plugins."""
