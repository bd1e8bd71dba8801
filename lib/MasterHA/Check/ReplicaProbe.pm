package MasterHA::Check::ReplicaProbe;
use MasterHA::Class;

use List::Util            qw(max);
use MasterHA::Error       qw(attempt);
use MasterHA::Node::Clock qw(now);
use MasterHA::Node::Probe::Knock;
use MasterHA::Server::Reception;
use Types::Standard qw(ArrayRef Bool HashRef InstanceOf Num);

# Watches the direct replicas without ever waiting for one: do they answer us, and do they still receive?
# Thread states prove nothing: after a kernel panic they say Yes for a long time.

use constant PATIENCE_SECONDS => 5;

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1 );
has replicas => ( is => 'ro', isa => ArrayRef [ InstanceOf ['MasterHA::Decision::Replica'] ], required => 1 );

# The configs of further servers to ask, which did not answer the last check.
has others => ( is => 'ro', isa => ArrayRef [ InstanceOf ['MasterHA::Config::Server'] ], default => sub { [] } );

# Seconds between two looks at one replica.
has pace => ( is => 'ro', isa => Num, required => 1 );

# A master whose writes stall still sends heartbeats.
has counts_heartbeats => ( is => 'rw', isa => Bool, default => 1 );

# By id: { look or knock, started_at, answered_at, seen }.
has _watches => ( is => 'ro', isa => HashRef, default => sub { {} } );

# Returns the name of a replica that has received something since the look before, or undef.
sub poll ($self) {
    my $receiver;
    my %channel = map { $_->id => $_->channel->name } @{ $self->replicas };
    for my $config ( ( map { $_->config } @{ $self->replicas } ), @{ $self->others } ) {
        my $watch = $self->_watches->{ $config->id } //=
            { started_at => -9**9, channel => $channel{ $config->id } // $config->repl_channel // q{} };
        my $server = $self->cluster->server($config);
        my $error  = attempt { $receiver = $config->label if $self->_advance( $watch, $server ) };
        next if !$error && !( $watch->{look} && now() - $watch->{started_at} > PATIENCE_SECONDS );
        $self->cluster->suspect($server);
        delete $watch->{look};
    }
    return $receiver;
}

sub has_reached ( $self, $id ) {
    my $answered_at = ( $self->_watches->{$id} // {} )->{answered_at} // return !!0;
    return now() - $answered_at < max( 3 * $self->pace, 1 );
}

# Leaves every session idle, or closed.
sub stop ($self) {
    for my $watch ( grep { $_->{look} } values %{ $self->_watches } ) {
        my $patience = now() - $watch->{started_at} < 0.5 ? 0.5 : 0;
        my ( $look, $seen ) = ( delete $watch->{look} );
        attempt { $seen = $look->poll($patience) };
        $self->cluster->suspect( $look->server ) if !$seen;
    }
    return;
}

sub _advance ( $self, $watch, $server ) {
    if ( $watch->{look} ) {
        my $seen   = $watch->{look}->poll or return !!0;
        my $before = $watch->{seen};
        delete $watch->{look};
        @$watch{qw(seen answered_at)} = ( $seen, now() );
        return $before
            && ( $seen->{position} ne $before->{position}
            || $self->counts_heartbeats && $seen->{heartbeats} > $before->{heartbeats} );
    }

    # The driver's connect blocks, so it waits until a knock has been answered.
    if ( $watch->{knock} ) {
        return !!0 if !$watch->{knock}->is_ready;
        return !!0 if delete( $watch->{knock} )->answer->{answer} ne 'alive';
        $server->connect(1);
    }
    elsif ( now() - $watch->{started_at} < $self->pace ) { return !!0 }

    $watch->{started_at} = now();
    if ( $server->is_connected ) {
        $watch->{look} = MasterHA::Server::Reception->new( server => $server, channel_name => $watch->{channel} );
    }
    else {
        $watch->{knock} = MasterHA::Node::Probe::Knock->start(
            host    => $server->config->ip,
            port    => $server->config->port,
            timeout => 1
        );
    }
    return !!0;
}

1;
