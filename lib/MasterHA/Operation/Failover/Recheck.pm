package MasterHA::Operation::Failover::Recheck;
use MasterHA::Class;

use MasterHA::Decision::Interference;
use MasterHA::Error              qw(attempt fail);
use MasterHA::Node::Probe::Knock qw(knock_all);
use MasterHA::Server::Survey     qw(channels_from run_on_all);
use Types::Standard              qw(ArrayRef);

# The manager can be frozen anywhere, for any time, and its clock need not show it. So each step that cannot be undone
# first asks all replicas, at once: are the locks still ours, and do the servers stand as the journal says?

use constant { ANSWER_SECONDS => 3, KNOCK_SECONDS => 0.05 };

has recovery => (
    is       => 'ro',
    isa      => 'MasterHA::Operation::Failover::Survivors',
    required => 1,
    handles  => [qw(journal topology guard cluster)],
);

# The labels of the servers that someone else had opened for writes, at the last look.
has rivals => ( is => 'rwp', isa => ArrayRef, default => sub { [] } );

# $step is what will not be done if this dies, such as "fencing db1".
sub verify_before ( $self, $step ) {
    $self->recovery->verify_locks;
    my @seen = $self->_look;
    $self->_set_rivals( [ map { $_->label } grep { $_->is_rival } @seen ] );
    if ( my @contradictions = map { $_->contradiction // () } @seen ) {
        fail( "Stopped before $step, because someone else has changed the servers: " . join( '; ', @contradictions ),
            kind => 'stale' );
    }
    my ($listener) = grep { $self->_has_been_reconnected($_) } @seen or return;
    fail( "Stopped before $step, because " . $listener->label . ' receives from the old master again',
        kind => 'master_alive' );
}

sub judge ( $self, $config, $channel, $is_writable ) {
    return MasterHA::Decision::Interference->new(
        journal      => $self->journal->data,
        channel      => $channel,
        is_writable  => !!$is_writable,
        is_at_feeder => !!( $channel && $self->topology->may_be_feeder($channel) ),
        no_master    => !!$config->no_master,
        map { $_ => $config->$_ } qw(id label)
    );
}

# A replica that was left out may never have stopped.
sub _has_been_reconnected ( $self, $seen ) {
    return !!0 if $self->journal->get('commit') || !$self->recovery->survivor( $seen->id );
    return $seen->is_at_home && $seen->channel->is_receiving;
}

sub _look ($self) {
    my @everyone = map  { $_->server } $self->recovery->everyone;
    my @servers  = grep { $self->guard->holds($_) } @everyone;
    push @servers, _reach_again( grep { !$self->guard->holds($_) } @everyone );
    my $answers = run_on_all( ANSWER_SECONDS,
        map { [ $_, 'SELECT @@GLOBAL.read_only AS read_only', $_->dialect->show_channels ] } @servers );
    return
        map { $self->_read( $_, @{ $answers->{ $_->id }{results} } ) } grep { !$answers->{ $_->id }{error} } @servers;
}

sub _read ( $self, $server, $variables, $channels ) {
    my $name = $self->journal->get('replicas')->{ $server->id }{channel}{name};
    my ($channel) = grep { $_->name eq $name } channels_from( $server, $channels );
    return $self->judge( $server->config, $channel, $variables->[0]{read_only} =~ /\A(?:0|OFF)\z/ ? 1 : 0 );
}

# Whoever promotes a server may have ended our session there first. One that is down must not hold us up.
sub _reach_again (@servers) {
    return if !@servers;
    my @answers =
        knock_all( map { +{ host => $_->config->ip, port => $_->config->port, timeout => KNOCK_SECONDS } } @servers );
    my @twins = map { $servers[$_]->twin } grep { $answers[$_]{answer} eq 'alive' } keys @servers;
    for my $twin (@twins) {
        attempt { $twin->connect(1) };
    }
    return grep { $_->is_connected } @twins;
}

1;
