"""`ridge`: kernel ridge regression over the similarity of questions and of images."""
