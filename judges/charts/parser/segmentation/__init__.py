"""Split a response into sentences, a sentence into clauses, and a clause into number slots."""
