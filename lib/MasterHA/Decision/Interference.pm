package MasterHA::Decision::Interference;
use MasterHA::Class;

use Types::Standard qw(Bool HashRef InstanceOf Maybe Str);

# Does one replica stand where a failover can have left it, or has someone else been at work on it?

# The data of the failover's journal.
has journal        => ( is => 'ro', isa => HashRef, required => 1 );
has [qw(id label)] => ( is => 'ro', isa => Str,     required => 1 );

# As it is now.
has channel => ( is => 'ro', isa => Maybe [ InstanceOf ['MasterHA::Server::Channel'] ] );
has [qw(is_writable is_at_feeder no_master)] => ( is => 'ro', isa => Bool, default => 0 );

# What the failover cannot have done to it, or undef.
sub contradiction ($self) {
    my ( $channel, $label ) = ( $self->channel, $self->label );
    return $self->_of_new_master           if $self->is_new_master;
    return "$label is no longer a replica" if !$channel || !length $channel->source_host;
    return undef                           if $self->_follows_new_master;
    return "$label has been made writable" if $self->_was_opened;
    return "$label is writable, and someone else has stopped its replication" if $self->_was_stopped_by_another;
    return undef if $self->is_at_home || $self->is_at_feeder;
    return undef if ( ( $self->journal->{catching_up} // {} )->{id} // q{} ) eq $self->id;
    return "$label now replicates from " . $channel->source_text;
}

# It takes writes, and follows nobody.
sub is_rival ($self) {
    return !!0 if $self->is_new_master || !$self->is_writable || $self->channel && $self->channel->is_receiving;
    return defined $self->contradiction;
}

sub is_new_master ($self) {
    my $commit = $self->journal->{commit};
    return !!( $commit && $commit->{new_master}{id} eq $self->id );
}

sub is_at_home ($self) {
    return !!( $self->channel && $self->channel->points_at( $self->_origin->{channel} ) );
}

sub _origin ($self) {
    return $self->journal->{replicas}{ $self->id };
}

sub _of_new_master ($self) {
    my $channel = $self->channel or return undef;
    return $self->label . ' now replicates from ' . $channel->source_text if $channel->is_in_use && !$self->is_at_home;
    return $channel->is_receiving ? $self->label . ' is replicating from the old master again' : undef;
}

sub _follows_new_master ($self) {
    my $commit = $self->journal->{commit};
    return
           $commit
        && $commit->{addresses}{ $self->id }
        && $self->channel->points_at( $commit->{addresses}{ $self->id } );
}

# A server that has merely restarted may be writable too, but its receiver runs.
sub _looks_promoted ($self) {
    return $self->is_writable && !$self->no_master && !$self->channel->receiver_runs;
}

sub _was_opened ($self) {
    return $self->_looks_promoted
        && ( !$self->_origin->{was_writable} || ( $self->journal->{made_read_only} // {} )->{ $self->id } );
}

# A failover stops no applier before it has stopped the receivers.
sub _was_stopped_by_another ($self) {
    my $channel = $self->channel;
    return !!0 if $self->journal->{are_stopped} || !$self->_origin->{applier_ran};
    return $self->_looks_promoted && !$channel->applier_runs && !$channel->applier_error;
}

1;
