"""Stage 5: settles between the causes' labels, so that each component has one, and each cause one finding."""
