"""Running the code that models write, for HumanEval and for rewards."""
