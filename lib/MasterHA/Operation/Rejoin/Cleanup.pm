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

has plan => ( is => 'ro', isa => 'MasterHA::Operation::Rejoin::RecoveryPlan', required => 1, handles => ['target'] );

sub run ($self) {
    my $target = $self->target;
    $self->restore_section;
    $self->relax_fence;
    $self->release_pins;
    $target->state->remove( spool => MasterHA::Operation::Rejoin::PositionMatch->spool_name( $target->journal ) );
    $target->log->warning($_) for $self->_semi_sync_advice;
    MasterHA::Control::Client->new( state => $target->state )->refresh;
    return;
}

sub is_set_aside ($self) {
    return !defined $self->_editor->section_text( $self->target->config->section );
}

sub restore_section ($self) {
    my ( $target, $section ) = ( $self->target, $self->target->config->section );
    return if !$self->is_set_aside || !defined $self->_editor->restore($section);
    return $target->log->info( "Put [$section] back into " . $target->cluster->config->path . '.' );
}

# Behind the fence of a failover, its next restart would not start replication.
sub relax_fence ($self) {
    my ( $target, $recorded, $why ) = ( $self->target, $self->_recorded_fence );
    my $file = MasterHA::Fence::File->new(
        known_path => $recorded,
        map { $_ => $target->$_ } qw(cluster config snapshot)
    );
    my $error = attempt { $why = $file->keep_as_replica if $target->deposition || $file->is_present };
    fail(     $target->label
            . " replicates, but its fence $recorded is still there: "
            . error_text($error)
            . '. Run this again once its host can be reached' )
        if $error && defined $recorded;
    return $target->log->warning( $target->label
            . ': it may restart writable, or behind a fence that keeps replication off. Run this again once its host can be reached: '
            . error_text($error) )
        if $error && $target->deposition && $target->config->fence;
    return $target->config->fence ? $self->_warn_of_next_start($why) : $self->_check_next_start;
}

# The moves whose pins nobody needs once this server is back.
sub spare_pins ($self) {
    my ( $target, $lineage ) = ( $self->target, $self->target->lineage );
    my %is_released = map { $_ => 1 } map { @{ $_->{released_pins} // [] } } @{ $lineage->history };
    return grep {
        $_->{outcome}{pins} && !$is_released{ $_->{id} } && !grep { $self->_is_outside($_) }
            $lineage->still_left_behind($_)
    } $lineage->moves;
}

sub release_pins ($self) {
    my @released = map { $_->{id} } grep { $self->_unpin($_) } $self->spare_pins or return;
    return $self->target->journal->note( released_pins => \@released );
}

# A failover that could not fill its spool has kept the pins of every replica.
sub _unpin ( $self, $move ) {
    my ( $target, $pins ) = ( $self->target, $move->{outcome}{pins} );
    my %logs = map { $_->id => MasterHA::Recovery::RelayLogs->describe( $_, $move->{replicas}{ $_->id } ) }
        grep { $move->{replicas}{ $_->id } } $target->topology->alive;
    $logs{ $pins->{id} } = $pins->{logs};
    my $is_done = 1;
    for my $config ( grep { $logs{ $_->id } } $target->cluster->config->servers ) {
        my $error = attempt { $self->_call( unpin => { logs => $logs{ $config->id }, tag => $move->{id} }, $config ) }
            or next;
        $target->log->warning(
            $config->label . ": remove the relay logs *.masterha-$move->{id} by hand: " . error_text($error) );
        $is_done = 0;
    }
    $target->log->info("Released the relay logs *.masterha-$move->{id}, which nobody needs any more.") if $is_done;
    return $is_done;
}

# One that has been rebuilt and attached by hand is in no history.
sub _is_outside ( $self, $id ) {
    my ( $target, $topology ) = ( $self->target, $self->target->topology );
    my $snapshot = $id ne $target->id && $id ne $target->master->id && $topology->snapshot($id) or return !!0;
    return !$topology->is_receiving_from( $snapshot, $target->master );
}

sub _check_next_start ($self) {
    my ( $target, $answer ) = ( $self->target );
    return if !$target->deposition || !$target->host->is_open;
    attempt {
        my $identity =
            $self->_call( identify => { map { $_ => $target->snapshot->variable($_) } qw(port datadir pid_file) } )
            ->{identity};
        $answer = $self->_call( check_fence => { identity => $identity } ) if $identity;
    };
    return if !$answer || $answer->{starts_read_only};
    return $self->_warn_of_next_start('fence is off');
}

sub _warn_of_next_start ( $self, $why ) {
    return if !defined $why;
    return $self->target->log->warning( $self->target->label
            . ": it would restart writable. Add read_only=1 to its option file. It has no fence: $why" );
}

# Turning it on here would stall every commit until this server has caught up.
sub _semi_sync_advice ($self) {
    my ( $master, $latest ) = ( $self->target->master, $self->target->lineage->last_move );
    return if !$latest || !$latest->{record}{semi_sync}{settings} || $master->is_on('rpl_semi_sync_master_enabled');
    return $master->label
        . ': semi-sync is off, and was on before the failover. Turn it on once a replica has caught up.';
}

sub _recorded_fence ($self) {
    my $move = $self->target->deposition;
    return $move && $move->{commit}{fence}{file};
}

sub _call ( $self, $request, $arguments, $config = $self->target->config ) {
    return $self->target->cluster->host($config)->call( $request, $arguments, timeout => ANSWER_SECONDS );
}

sub _editor ($self) {
    return MasterHA::Config::Editor->new( path => $self->target->cluster->config->path );
}

1;
