"""What a study found, in sentences: the answer, the cautions and the methods paragraphs."""
