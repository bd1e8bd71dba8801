package MasterHA::Fence::LeaseWait;
use MasterHA::Class;

use List::Util                qw(any max min uniq);
use MasterHA::Decision::Lease qw(runs_out_at);
use MasterHA::Error           qw(attempt fail);
use MasterHA::Node::Clock     qw(now seconds_left wait_until);
use Types::Standard           qw(ArrayRef Bool HashRef Num);

# Waits until the lease of a master that we cannot reach has surely run out. Our own renewals have ended, and the
# voters' IO threads are stopped; their hosts show whether the master's host still knocks to renew it.

use constant { ANSWER_SECONDS => 1, LOOK_SECONDS => 0.25, PATIENCE_LEASES => 4 };

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => ['log'] );
has config => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1 );

# As Fence::Lease gives them; and a time after which no manager has renewed it.
has facts      => ( is => 'ro', isa => HashRef, required => 1 );
has renewed_at => ( is => 'ro', isa => Num,     required => 1 );

# The ids of the replicas whose IO threads the failover has stopped; and whether the operator goes on without the others.
has stopped      => ( is => 'ro', isa => ArrayRef, required => 1 );
has accepts_loss => ( is => 'ro', isa => Bool,     default  => 0 );

# By voter and probe: the latest time at which it can have begun.
has _probes => ( is => 'ro', isa => HashRef, default => sub { {} } );

has _started => ( is => 'ro', isa => Num, default => sub { now() } );

# Returns undef once it has run out, or why we can only suppose so. Dies if it is still being renewed.
sub run ( $self, $on_wait ) {
    my $outlook = $self->outlook;
    $self->log->info( 'Waiting for the lease of ' . $self->config->label . ' to run out.' ) if $outlook->{until};
    while ( $outlook->{until} ) {
        wait_until( min( LOOK_SECONDS, seconds_left( $outlook->{until} ) ), sub () { $on_wait->(); 0 } );
        $outlook = $self->outlook;
    }
    return $outlook->{doubt};
}

# After one look at the voters: { until } while it may last, and then { doubt } if we can only suppose that it is over.
sub outlook ($self) {
    my ( $facts, $started ) = ( $self->facts, $self->_started );
    my ( $looked_at, $heard_at ) = ( now(), $self->_look );
    return { doubt => time > $facts->{good_until} ? 'its host had not confirmed it lately' : undef }
        if $self->_sure_end($heard_at) <= $looked_at;

    my $end = $self->_supposed_end($heard_at);
    return { doubt => 'too few replicas could be asked over SSH' } if $end <= $looked_at;
    return { until => $end } if now() - $started < PATIENCE_LEASES * $facts->{seconds};
    my @unstopped = map { $self->cluster->server_config($_)->label }
        grep { !defined $heard_at->{$_} && !$self->_should_be_silent($_) } $self->_voters;
    fail(
        $self->config->label
            . ' may still take writes: '
            . (
            $end < 9**9**9
            ? 'its host goes on renewing its lease with the replicas. Stop its mysqld, or cut that host off, and run this again'
            : "its host may be renewing its lease with @unstopped, which cannot be asked. Bring that back; or make sure that "
                . 'the master is down, and give --accept_loss'
            ),
        kind => 'lease'
    );
}

# Without a look, all we have is that stopping its IO thread should have ended the knocks, or the operator's word.
sub _should_be_silent ( $self, $id ) {
    return $self->accepts_loss || !$self->cluster->server_config($id) || any { $_ eq $id } @{ $self->stopped };
}

# A voter that renews alone is a set of its own. @alone are their ids.
sub _end ( $self, $heard_at, @alone ) {
    my $facts = $self->facts;
    return runs_out_at( $facts->{seconds}, $self->renewed_at, $heard_at, @{ $facts->{voter_sets} },
        map { [$_] } @alone );
}

sub _sure_end ( $self, $heard_at ) {
    return $self->_end( $heard_at, @{ $self->facts->{enough} // [] } );
}

# With ignore_fail set since, the operator has chosen to go on without such a voter if it cannot be asked.
sub _supposed_end ( $self, $heard_at ) {
    my %silent = map  { $_ => $self->_started } grep { $self->_should_be_silent($_) } $self->_voters;
    my @alone  = grep { defined $heard_at->{$_} || $silent{$_} || !$self->cluster->server_config($_)->ignore_fail }
        @{ $self->facts->{enough} // [] };
    return $self->_end( { %silent, %$heard_at }, @alone );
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
        return !%requests || $self->_sure_end( \%heard_at ) < 9**9**9;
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
