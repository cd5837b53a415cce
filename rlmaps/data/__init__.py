"""From users' tables to the arrays that models read."""
