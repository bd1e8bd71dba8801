package MasterHA::Operation::Rejoin::Part;
use MasterHA::Class;

# What every part of a rejoin's proof works from: one look at the server.

has target => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Rejoin::ServerState',
    required => 1,
    handles  => [qw(cluster journal lineage master snapshot channel label deposition source_id own_binlogs refuse)]
);

1;
