"""What the package keeps on disk: model folders and saved vectors."""
