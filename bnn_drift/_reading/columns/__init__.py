"""What a column's cells could be: numbers, labels or times."""
