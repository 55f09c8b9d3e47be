"""Operations on whole arrays that are no formula in indices, each with all its forms in one file.

`graph.routine` says what that is, and `solve_triangular` is an example with every form. `matrices`,
`entries` and `lapack` hold what several share.

In linear algebra, the last two axes are a matrix and the others a batch. What does not exist, for a
singular or indefinite matrix, is NaN for that matrix alone.
"""
