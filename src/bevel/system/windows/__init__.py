"""Windows' side of the package. Nothing here is imported on another system."""
