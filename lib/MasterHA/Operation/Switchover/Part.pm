package MasterHA::Operation::Switchover::Part;
use MasterHA::Class;

# What every part of a switchover works from.

has members => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Switchover::Members',
    required => 1,
    handles  => [qw(log cluster journal options guard attach old_master new_master)]
);

1;
