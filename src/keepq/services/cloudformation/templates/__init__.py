"""The language of templates. Nothing here knows the catalog or any type of resource."""
