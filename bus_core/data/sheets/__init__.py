"""Reading tables, and the meaning of their headers and cells."""
