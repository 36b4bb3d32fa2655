"""Reading a mask or an annotation to the lesion on a scan's pixels."""
