package MasterHA::Operation::Failover::Part;
use MasterHA::Class;

# What every part of a failover works from, once it has surveyed the replicas.

has survivors => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Failover::Survivors',
    required => 1,
    handles  => [qw(log cluster journal guard topology tail)]
);

1;
