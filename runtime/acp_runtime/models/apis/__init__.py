"""One module for each model API. `catalog.APIS` lists them."""
