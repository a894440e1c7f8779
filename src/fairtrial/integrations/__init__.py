"""Other people's libraries: model SDKs, and what plugs into a study."""
