package MasterHA::Fence::Arming;
use MasterHA::Class;

use MasterHA::Cluster::Repairs qw(tell_repair);
use MasterHA::Error            qw(attempt error_cause error_kind error_text);
use MasterHA::Fence::File;
use MasterHA::Fence::Reopening;
use MasterHA::Json qw(comparable);
use MasterHA::Process::StopSignal;
use MasterHA::Server::SemiSync;
use Types::Standard qw(Bool InstanceOf Maybe Str);

# Sees to it that the master which we watch would start read-only, and reopens it when it has. Its host disarms it
# when we let go.

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => ['log'] );

# As far as we know, its next start is read-only.
has is_armed => ( is => 'rwp', isa => Bool, default => 0 );

# Why a replica must take its place, if the last call of tend has found that.
has damage => ( is => 'rw', isa => Maybe [Str] );

has _has_armed => ( is => 'rw', isa => Bool, default => 0 );
has _holder    => ( is => 'rw', isa => Maybe [Str] );
has _tended    => ( is => 'rw', isa => Maybe [ InstanceOf ['MasterHA::Check'] ] );
has _complaint => ( is => 'rw', isa => Str, default => q{} );

# Why a master that has restarted is not reopened, as of the last check.
has refusal => ( is => 'rwp', isa => Str, default => q{} );

# What a restart would lose, from a snapshot of the master.
sub facts_of ( $class, $master ) {
    return {
        is_writable => $master->is_writable                                    ? 1 : 0,
        runs_events => ( $master->variable('event_scheduler') // q{} ) eq 'ON' ? 1 : 0,
        semi_sync   => MasterHA::Server::SemiSync->settings_in($master),
        flush_log   => $master->variable('innodb_flush_log_at_trx_commit'),
        sync_binlog => $master->variable('sync_binlog'),
        channels    => [ map { $_->name } grep { $_->receiver_runs && $_->applier_runs } @{ $master->channels } ],
    };
}

# For Decision::Wanted: a new master can restart before any daemon has seen it take writes, and cannot be asked then.
# Takes its snapshot and its channel as a replica, and the facts that the move has set since; undef where it has not.
sub opened_as ( $class, $replica, $channel_name, %set ) {
    my $facts = $class->facts_of($replica);
    $facts->{$_} = $set{$_} // $facts->{$_} for keys %set;
    my @channels = grep { $_ ne $channel_name } @{ $facts->{channels} };
    return {
        start_mark => $replica->variable('start_mark'),
        facts      => { %$facts, is_writable => 1, channels => \@channels, strays => [] }
    };
}

# For the terms of the lease: what its holder needs to disarm the master.
sub terms_of ( $class, $checkup ) {
    my $identity = $checkup->record->{identity} // return undef;
    return {
        identity    => { %$identity{qw(boot_id pid start_time port datadir launch build)} },
        option_file => $checkup->topology->master->config->fence_option_file,
    };
}

sub is_to_reopen ( $self, $checkup ) {
    return $self->_is_new($checkup)
        && $checkup->hosts->answer( $checkup->topology->master, 'check_fence' )->{has_restarted};
}

# The lease may have lost its holder, or have been confirmed by another, since we last tended.
sub is_armed_under ( $self, $holder ) {
    return !!( $self->is_armed && defined $holder && $holder eq ( $self->_holder // q{} ) );
}

sub note_pause ($self) {
    $self->_holder(undef);
    return $self->_set_is_armed(0);
}

# With the latest check, as often as the caller likes. Only a host that holds our lease would disarm the master.
# An earlier holder may have done so, even since that check. True if a new check is due.
sub tend ( $self, $checkup, $holder ) {
    my $is_held_anew = defined $holder && $holder ne ( $self->_holder // q{} ) && $self->_tended;
    $self->_holder($holder);
    $self->damage(undef);
    $self->_set_is_armed(0) if $is_held_anew;
    return !!$is_held_anew  if !$self->_is_new($checkup);
    my $master = $checkup->topology->master;
    my $found  = $checkup->hosts->answer( $master, 'check_fence' );
    return !!0 if !defined $holder && !$found->{has_restarted} && $master->config->fence;
    $self->_tended($checkup);
    return !!1 if $is_held_anew && !$found->{has_restarted};

    # The holder of an earlier manager may have let go since the check.
    $found = { %$found, holds => 0 } if !$self->_has_armed && !$found->{has_restarted};
    $self->_set_is_armed( $found->{holds} || ( $found->{role} // q{} ) eq 'fenced' ? 1 : 0 ) if $found->{problems};
    my $error =
        attempt { $found->{has_restarted} ? $self->_reopen_whole( $checkup, $found ) : $self->_arm( $checkup, $found ) };
    $self->_note_outcome( $master, $found, $error );
    return !!( $is_held_anew || $found->{has_restarted} && !$error );
}

sub _note_outcome ( $self, $master, $found, $error ) {
    my $complaint =
         !$error                  ? q{}
        : $found->{has_restarted} ? ' has restarted behind its fence, and is not reopened: ' . error_text($error)
        :                           ' is not armed, and would restart writable: ' . error_text($error);
    $self->log->error( $master->label . $complaint ) if $complaint && $complaint ne $self->_complaint;
    $self->_complaint($complaint);
    $self->_set_refusal( $error && $found->{has_restarted} && !$master->is_writable ? error_text($error) : q{} );
    $self->damage( error_cause($error) ) if $error && error_kind($error) eq 'replaceable';
    return;
}

sub _is_new ( $self, $checkup ) {
    return $checkup != ( $self->_tended // 0 ) && $checkup->has_live_master;
}

sub _arm ( $self, $checkup, $found ) {
    my ( $master, $role ) = ( $checkup->topology->master, $found->{role} // q{} );
    my $facts = $self->_facts( $checkup->topology, $master );
    MasterHA::Fence::Reopening->forget_stop_hook( $self->cluster->state ) if $master->is_writable;
    return $self->_file($master)->lift if !$master->config->fence && $role eq 'armed';
    return                             if !$found->{effective} || !$found->{file};
    return                             if $role eq 'fenced'    || $role eq 'replica' && !$master->is_writable;

    my %known = %{ $found->{facts} // {} };
    delete @known{qw(process last_move)};
    return $self->_note_armed
        if $found->{holds} && $found->{found} eq $found->{file} && comparable( \%known ) eq comparable($facts);
    my $path = $self->_put( $checkup, $facts, $role );
    return $role ne 'armed'
        && $self->log->info( $master->label . ": while it is watched, $path makes it start read-only." );
}

# A stop halfway would leave the fence's file on a master that is writable and unwatched.
sub _reopen_whole ( $self, @found ) {
    return MasterHA::Process::StopSignal->hold_during( sub () { $self->_reopen(@found) } );
}

sub _reopen ( $self, $checkup, $found ) {
    my ( $cluster, $topology ) = ( $self->cluster, $checkup->topology );
    my $config = $topology->master->config;

    # One that was read-only is still opened if its own options would have done that.
    my $opens = $found->{facts}{is_writable} || !$found->{starts_read_only};
    MasterHA::Fence::Reopening->new(
        cluster            => $cluster,
        config             => $config,
        facts              => $found->{facts},
        has_watched        => $self->_has_armed,
        should_be_writable => $opens ? 1 : 0,
    )->run($topology);
    $self->log->warning( $config->label
            . ' has restarted, and nobody was promoted. It is '
            . ( $opens ? 'writable again.' : 'read-only, as before.' ) );
    tell_repair( $cluster, $config, reopen => 'It has restarted, and is the master again as before.' ) if $opens;

    my $master = $cluster->server($config)->snapshot;
    $self->_file($master)->lift if $found->{persists} || !$config->fence;
    return $config->fence && $self->_put( $checkup, $self->_facts( $topology, $master ), 'armed' );
}

sub _put ( $self, $checkup, $facts, $was ) {
    my $master   = $checkup->topology->master;
    my $identity = $checkup->hosts->answer( $master, 'identify' )->{identity};
    my $move     = MasterHA::Fence::Reopening->last_promotion( $self->cluster->state );
    my $path     = $self->_file($master)
        ->arm( { %$facts, last_move => $move && $move->{id} }, identity => $identity, was => $was );
    $self->_note_armed;
    return $path;
}

sub _note_armed ($self) {
    $self->_has_armed(1);
    return $self->_set_is_armed(1);
}

# With what Decision::Reopening compares.
sub _facts ( $self, $topology, $master ) {
    return { %{ $self->facts_of($master) }, strays => [ map { $_->id } $topology->strays ] };
}

sub _file ( $self, $master ) {
    return MasterHA::Fence::File->new( cluster => $self->cluster, config => $master->config, snapshot => $master );
}

1;
