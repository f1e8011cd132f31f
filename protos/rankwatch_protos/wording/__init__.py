"""How things are put in words, in the server's verdicts, in the terminal and on pages alike."""
