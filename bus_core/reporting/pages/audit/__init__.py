"""`bus inspect`: what is wrong with the data, before any model is trained."""
