package MasterHA::Operation::Rejoin::Cleanup;
use MasterHA::Class;

use MasterHA::Config::Editor;
use MasterHA::Control::Client;
use MasterHA::Error qw(attempt error_text fail);
use MasterHA::Fence::File;
use MasterHA::Operation::Rejoin::PositionMatch;
use MasterHA::Recovery::RelayLogs;

# Once the server replicates: takes away what was there only because it was outside.

use constant ANSWER_SECONDS => 10;

has route => ( is => 'ro', isa => 'MasterHA::Operation::Rejoin::RecoveryPlan', required => 1, handles => ['scene'] );

sub run ($self) {
    my $scene = $self->scene;
    $self->restore_section;
    $self->relax_fence;
    $self->release_pins;
    $scene->state->remove( spool => MasterHA::Operation::Rejoin::PositionMatch->spool_name( $scene->journal ) );
    $scene->log->warning($_) for $self->_semi_sync_advice;
    MasterHA::Control::Client->new( state => $scene->state )->refresh;
    return;
}

sub is_set_aside ($self) {
    return !defined $self->_editor->section_text( $self->scene->config->section );
}

sub restore_section ($self) {
    my ( $scene, $section ) = ( $self->scene, $self->scene->config->section );
    return if !$self->is_set_aside || !defined $self->_editor->restore($section);
    return $scene->log->info( "Put [$section] back into " . $scene->cluster->config->path . '.' );
}

# Behind the fence of a failover, its next restart would not start replication.
sub relax_fence ($self) {
    my ( $scene, $recorded, $why ) = ( $self->scene, $self->_recorded_fence );
    my $file = MasterHA::Fence::File->new(
        known_path => $recorded,
        map { $_ => $scene->$_ } qw(cluster config snapshot)
    );
    my $error = attempt { $why = $file->keep_as_replica if $scene->deposition || $file->is_present };
    fail(     $scene->label
            . " replicates, but its fence $recorded is still there: "
            . error_text($error)
            . '. Run this again once its host can be reached' )
        if $error && defined $recorded;
    return $scene->log->warning( $scene->label
            . ': it may restart writable, or behind a fence that keeps replication off. Run this again once its host can be reached: '
            . error_text($error) )
        if $error && $scene->deposition && $scene->config->fence;
    return $scene->config->fence ? $self->_warn_of_next_start($why) : $self->_check_next_start;
}

# The moves whose pins nobody needs once this server is back.
sub spare_pins ($self) {
    my ( $scene, $lineage ) = ( $self->scene, $self->scene->lineage );
    my %is_released = map { $_ => 1 } map { @{ $_->{released_pins} // [] } } @{ $lineage->history };
    return grep {
        $_->{outcome}{pins} && !$is_released{ $_->{id} } && !grep { $self->_is_outside($_) }
            $lineage->still_left_behind($_)
    } $lineage->moves;
}

sub release_pins ($self) {
    my @released = map { $_->{id} } grep { $self->_unpin($_) } $self->spare_pins or return;
    return $self->scene->journal->note( released_pins => \@released );
}

# A failover that could not fill its spool has kept the pins of every replica.
sub _unpin ( $self, $move ) {
    my ( $scene, $pins ) = ( $self->scene, $move->{outcome}{pins} );
    my %logs = map { $_->id => MasterHA::Recovery::RelayLogs->describe( $_, $move->{replicas}{ $_->id } ) }
        grep { $move->{replicas}{ $_->id } } $scene->topology->alive;
    $logs{ $pins->{id} } = $pins->{logs};
    my $is_done = 1;
    for my $config ( grep { $logs{ $_->id } } $scene->cluster->config->servers ) {
        my $error = attempt { $self->_call( unpin => { logs => $logs{ $config->id }, tag => $move->{id} }, $config ) }
            or next;
        $scene->log->warning(
            $config->label . ": remove the relay logs *.masterha-$move->{id} by hand: " . error_text($error) );
        $is_done = 0;
    }
    $scene->log->info("Released the relay logs *.masterha-$move->{id}, which nobody needs any more.") if $is_done;
    return $is_done;
}

# One that has been rebuilt and attached by hand is in no history.
sub _is_outside ( $self, $id ) {
    my ( $scene, $topology ) = ( $self->scene, $self->scene->topology );
    my $snapshot = $id ne $scene->id && $id ne $scene->master->id && $topology->snapshot($id) or return !!0;
    return !$topology->is_receiving_from( $snapshot, $scene->master );
}

sub _check_next_start ($self) {
    my ( $scene, $answer ) = ( $self->scene );
    return if !$scene->deposition || !$scene->host->is_open;
    attempt {
        my $identity =
            $self->_call( identify => { map { $_ => $scene->snapshot->variable($_) } qw(port datadir pid_file) } )
            ->{identity};
        $answer = $self->_call( check_fence => { identity => $identity } ) if $identity;
    };
    return if !$answer || $answer->{starts_read_only};
    return $self->_warn_of_next_start('fence is off');
}

sub _warn_of_next_start ( $self, $why ) {
    return if !defined $why;
    return $self->scene->log->warning( $self->scene->label
            . ": it would restart writable. Add read_only=1 to its option file. It has no fence: $why" );
}

# Turning it on here would stall every commit until this server has caught up.
sub _semi_sync_advice ($self) {
    my ( $master, $latest ) = ( $self->scene->master, $self->scene->lineage->last_move );
    return if !$latest || !$latest->{record}{semi_sync}{settings} || $master->is_on('rpl_semi_sync_master_enabled');
    return $master->label
        . ': semi-sync is off, and was on before the failover. Turn it on once a replica has caught up.';
}

sub _recorded_fence ($self) {
    my $move = $self->scene->deposition;
    return $move && $move->{commit}{fence}{file};
}

sub _call ( $self, $request, $arguments, $config = $self->scene->config ) {
    return $self->scene->cluster->host($config)->call( $request, $arguments, timeout => ANSWER_SECONDS );
}

sub _editor ($self) {
    return MasterHA::Config::Editor->new( path => $self->scene->cluster->config->path );
}

1;
