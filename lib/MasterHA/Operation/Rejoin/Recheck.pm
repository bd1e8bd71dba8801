package MasterHA::Operation::Rejoin::Recheck;
use MasterHA::Class;

use MasterHA::Error          qw(fail);
use MasterHA::Server::Survey qw(glance_at);

# This process can be frozen for any time after a proof, and a change by hand takes no lock. So before each step that
# changes the server, it and the master must still stand as the proof found them.

has plan => ( is => 'ro', isa => 'MasterHA::Operation::Rejoin::RecoveryPlan', required => 1, handles => ['target'] );

# is_fed: we have borrowed its channel since the proof, and left it stopped.
sub run ( $self, %how ) {
    my $target  = $self->target;
    my @servers = ( $target->server, $target->cluster->server( $target->master->config ) );
    my %now     = map { $_->id => $_ } glance_at(@servers);
    $target->guard->verify($_) for @servers;
    my ( $own, $master ) =
        map { $now{ $_->id } // fail( $_->label . ' does not answer', kind => 'unreachable' ) } @servers;

    my @changes = ( _role_change( $target->master, $master ), _role_change( $target->snapshot, $own ) );
    push @changes, $master->label . ' has another source' if _sources( $target->master ) ne _sources($master);
    my $channel = $own->channel_named( $self->plan->new_channel->settings->{name} );
    push @changes, $own->label . ' has another source'
        if $how{is_fed} ? $channel && $channel->receiver_runs : _sources( $target->snapshot ) ne _sources($own);
    return if !@changes;
    fail( 'Someone else has changed the cluster meanwhile: ' . join( '; ', @changes ) . '. Run this again',
        kind => 'stale' );
}

sub _role_change ( $then, $now ) {
    return if !$then->is_writable == !$now->is_writable;
    return $now->label . ( $now->is_writable ? ' is writable' : ' is read-only' );
}

sub _sources ($snapshot) {
    return join q{ }, sort map { $_->source_text } grep { length $_->source_host } @{ $snapshot->channels };
}

1;
