"""The owner of partitions: leases them, scans what is due, and runs claim, deliver, settle."""
