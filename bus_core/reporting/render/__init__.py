"""How a report shows things: numbers and names, tables, figures, and the marks of a demo or a control."""
