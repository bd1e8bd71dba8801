package MasterHA::Decision::Replica;
use MasterHA::Class;

use Types::Standard qw(Bool Maybe Str);

# A live server together with the one channel through which it follows this cluster.

has snapshot => (
    is       => 'ro',
    isa      => 'MasterHA::Server::Snapshot',
    required => 1,
    handles  => [qw(id label config flavor dialect)],
);
has channel => ( is => 'ro', isa => 'MasterHA::Server::Channel', required => 1 );

# As we found it: a failover starts and stops appliers itself.
has applier_was_running => ( is => 'lazy', isa => Bool, builder => sub ($self) { $self->channel->applier_runs } );

# As we found it too: a channel that was fed and put back has forgotten its source.
has source_uuid => ( is => 'lazy', isa => Maybe [Str], builder => sub ($self) { $self->channel->source_uuid } );

# Each setting by which it drops or redirects the master's events.
sub filters ($self) {
    return { map { %{ $_->filters } } $self->snapshot, $self->channel };
}

sub has_other_channels ($self) {
    return !!grep { $_->is_in_use && $_->name ne $self->channel->name } @{ $self->snapshot->channels };
}

# A server that has merely restarted may be writable too, but its threads run.
sub looks_promoted ($self) {
    my $channel = $self->channel;
    return
          !$self->config->no_master
        && $self->snapshot->is_writable
        && !$channel->receiver_runs
        && !$channel->applier_runs;
}

1;
