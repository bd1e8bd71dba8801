package MasterHA::Operation::Rejoin::RecoveryPlan;
use MasterHA::Class;

use MasterHA::Operation::Rejoin::Channel;
use Types::Standard qw(ArrayRef Bool HashRef InstanceOf Maybe);

# What a proof has found: the way from where the server stands to the master's binlog.

has target => ( is => 'ro', isa => 'MasterHA::Operation::Rejoin::ServerState', required => 1 );

# The ranges of former masters' binlogs that it must be fed, in order.
has ranges => (
    is      => 'ro',
    isa     => ArrayRef [ InstanceOf ['MasterHA::Operation::Rejoin::MissingRange'] ],
    default => sub { [] }
);

# Its channel is in the first of them already.
has is_under_way => ( is => 'ro', isa => Bool, default => 0 );

# Where it then starts in the master's binlog; undef with GTIDs.
has start => ( is => 'ro', isa => Maybe [HashRef] );

# In place of ranges and start, while it follows the master through a former one.
has match => ( is => 'ro', isa => Maybe [ InstanceOf ['MasterHA::Operation::Rejoin::PositionMatch'] ] );

# Its channel is on the master, at the right place.
has is_attached => ( is => 'ro', isa => Bool, default => 0 );

has new_channel => ( is => 'lazy', isa => 'MasterHA::Operation::Rejoin::Channel', from => [qw(target)] );

1;
