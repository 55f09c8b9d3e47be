"""Operations on whole arrays that are no formula in indices, each with all its rules."""
