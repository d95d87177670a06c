"""The life of a job. Functions here that take a `Transaction` expect the job's row locked."""
