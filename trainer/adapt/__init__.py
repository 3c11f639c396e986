"""`unicoder adapt`: teaching a trained encoder the languages of a corpus of pairs."""
