"""The one-page sheet on a study, for a hospital's data protection officer."""
