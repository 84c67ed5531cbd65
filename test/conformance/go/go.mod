module habits

go 1.23

require leasehold.dev/leasehold v0.0.0

replace leasehold.dev/leasehold => ../../../clients/go
