"""Everything that steps an environment: workers, their collectors, and the evaluator."""
