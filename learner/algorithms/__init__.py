"""Update rules, each written once as plain tensor maths."""
