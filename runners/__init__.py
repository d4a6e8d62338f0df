"""Everything that runs stages: pipelines, processes and the command line."""
