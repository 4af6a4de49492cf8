"""`layby demo`: a throwaway Layby and a simulated shop whose subscribers keep failing."""
