module leasehold.dev/guard

go 1.25
