package MasterHA::Fence::LeaseWait;
use MasterHA::Class;

use List::Util                qw(max min uniq);
use MasterHA::Decision::Lease qw(runs_out_at);
use MasterHA::Error           qw(attempt fail);
use MasterHA::Node::Clock     qw(now seconds_left wait_until);
use Types::Standard           qw(HashRef Num);

# Waits until the lease of a master that we cannot reach has surely run out. Our own renewals have ended, and the
# voters' IO threads are stopped; their hosts show whether the master's host still knocks to renew it.

use constant { ANSWER_SECONDS => 1, LOOK_SECONDS => 0.25, PATIENCE_LEASES => 4 };

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => ['log'] );
has config => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1 );

# As Fence::Lease gives them; and our last renewal, if it was this process that made it.
has facts      => ( is => 'ro', isa => HashRef, required => 1 );
has renewed_at => ( is => 'ro', isa => Num,     default  => sub { now() } );

# By voter and probe: the latest time at which it can have begun.
has _probes => ( is => 'ro', isa => HashRef, default => sub { {} } );

# Returns undef once it has run out, or why we can only suppose so. Dies if it is still being renewed.
sub run ( $self, $on_wait ) {
    my ( $facts, $started ) = ( $self->facts, now() );
    return 'it was last confirmed too long ago' if time > $facts->{good_until};
    my @blind;
    while ( now() - $started < PATIENCE_LEASES * $facts->{seconds} ) {
        my ( $looked_at, $heard_at ) = ( now(), $self->_look );
        my $end = $self->_end($heard_at);
        return undef if $end <= $looked_at;

        # Without a look, all we have is that stopping its IO thread should have ended the knocks.
        @blind = grep { !defined $heard_at->{$_} } $self->_voters;
        my $supposed_end = $self->_end( { ( map { $_ => $started } @blind ), %$heard_at } );
        return 'too few replicas could be asked over SSH' if $supposed_end <= $looked_at && $end > $supposed_end;
        $self->log->info( 'Waiting for the lease of ' . $self->config->label . ' to run out.' )
            if $looked_at - $started < 0.01;
        wait_until( min( LOOK_SECONDS, seconds_left($supposed_end) ), sub () { $on_wait->(); 0 } );
    }
    fail(
        $self->config->label
            . ' may still take writes: its host goes on renewing its lease with the replicas. '
            . 'Stop its mysqld, or cut that host off, and run this again',
        kind => 'lease'
    );
}

sub _end ( $self, $heard_at ) {
    return runs_out_at( $self->facts->{seconds}, $self->renewed_at, $heard_at, @{ $self->facts->{voter_sets} } );
}

sub _voters ($self) {
    return uniq map { @$_ } @{ $self->facts->{voter_sets} };
}

# By id, for the voters that answer. One that the holder cannot probe has never renewed.
sub _look ($self) {
    my ( $cluster, $routes, %requests ) = ( $self->cluster, $self->facts->{routes} );
    my %heard_at = map { $_ => -9**9 } grep { !$routes->{$_} } $self->_voters;
    for my $config ( map { $cluster->server_config($_) // () } keys %$routes ) {
        attempt { $requests{ $config->id } = $cluster->host($config)->ask( lease_probes => $routes->{ $config->id } ) };
    }
    my $collect = sub () {
        for my $id ( grep { $requests{$_}->is_ready } keys %requests ) {
            attempt { $heard_at{$id} = $self->_note( $id, delete( $requests{$id} )->result->{probes} ) };
        }
        return !%requests || $self->_end( \%heard_at ) < 9**9**9;
    };
    wait_until( ANSWER_SECONDS, $collect );
    return \%heard_at;
}

sub _note ( $self, $id, $ages ) {
    my $probes = $self->_probes->{$id} //= {};
    $probes->{$_} //= now() - $ages->{$_} for keys %$ages;
    return max( -9**9, values %$probes );
}

1;
