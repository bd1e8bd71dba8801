package MasterHA::Report::Board;
use MasterHA::Class;

use List::Util                  qw(first max);
use MasterHA::Decision::Writers qw(who_takes_writes);
use MasterHA::Report::View;
use MasterHA::Report::View::Rows qw(election_row finding_row progress_row server_row);
use Time::HiRes                  ();
use Types::Standard              qw(ArrayRef CodeRef HashRef InstanceOf Maybe);

# Tells the outside what the manager is doing: in MHA's status file, and in the view if there is one.

use constant STALE_INTERVALS => 4;

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',            required => 1 );
has status  => ( is => 'ro', isa => 'MasterHA::Report::StatusFile', required => 1 );
has view    => ( is => 'ro', isa => Maybe [ InstanceOf ['MasterHA::Report::View'] ] );

# The config of the server that is shown as the master.
has master => ( is => 'rwp', isa => Maybe [ InstanceOf ['MasterHA::Config::Server'] ] );

# Gets what is shown, as Decision::News takes it, after each survey and each change of the alarms.
has on_change => ( is => 'rw', isa => Maybe [CodeRef] );

has [qw(_pause _hindrance _is_standing_by)] => ( is => 'rw' );
has [qw(_rows _obstacles)]                  => ( is => 'rw', isa => ArrayRef, default => sub { [] } );

# Lists of alarms, by who has raised them.
has _alarms => ( is => 'ro', isa => HashRef, default => sub { {} } );

# What the status itself says against a failover.
my %HINDRANCE = (
    INITIALIZING_MONITOR => 'The manager is checking the cluster.',
    CONFIG_ERROR         => 'The checks have found an error; see the log.',
    FAILOVER_RUNNING     => 'A failover is running.',
    FAILOVER_ERROR       => 'The last failover did not succeed; see the log.',
);

# $hindrance says why the manager is not monitoring.
sub set ( $self, $name, $hindrance = $HINDRANCE{$name} ) {
    $self->_update( $self->_set_status( $name, $hindrance ) );
    return $name eq 'PING_OK' && $self->_note_change( is_checked => 1 );
}

# Returns the fields for the view.
sub _set_status ( $self, $name, $hindrance = $HINDRANCE{$name} ) {
    $self->_hindrance($hindrance);
    $self->_is_standing_by( defined $hindrance && $name !~ /\A(?:INITIALIZING_MONITOR|FAILOVER_RUNNING)\z/ );
    $self->status->set( $name, master => $self->master && $self->master->hostname );
    return status => $name, obstacles => $self->_all_obstacles;
}

# As of the last survey, failover or promotion that was shown.
sub writers ($self) {
    return who_takes_writes( @{ $self->_rows } );
}

sub touch ($self) {
    $self->status->touch;
    return $self->view && $self->view->touch;
}

sub show_pause ( $self, $pause ) {
    $self->_pause($pause);
    return $self->_update( paused => $pause, obstacles => $self->_all_obstacles );
}

# What masterha_ctl needs to tell whether the files still say the same.
sub show_config ( $self, %config ) {
    return $self->_update( config => \%config );
}

# Those about the servers outside the cluster, as State::Alarms keeps them.
sub show_alarms ( $self, @alarms ) {
    $self->_update( alarms => $self->_replace_alarms( outside => @alarms ) );
    return $self->_note_change;
}

# These findings are now all the alarms of $origin.
sub raise_alarms ( $self, $origin, @findings ) {
    $self->_update( alarms => $self->_alarms_with( $origin, @findings ) );
    return $self->_note_change;
}

# $topology may be undef: nothing has been surveyed yet.
sub show_servers ( $self, $master, $topology, %more ) {
    $self->_set_master($master);
    return if !$self->view;
    my $cluster  = $self->cluster;
    my $interval = 0 + ( $master // $cluster->config->first )->ping_interval;
    $self->_rows(
        [
            map { server_row( $_, $cluster->retired->{ $_->id } ? $cluster->last_survey : $topology ) }
                $cluster->config->servers
        ]
    );
    $self->_show_rows(
        checked_at    => $topology && Time::HiRes::time(),
        progress      => $topology && $self->_progress( $topology, $more{semi_sync} ),
        ping_interval => $interval,
        stale_after   => max( MasterHA::Report::View->STALE_SECONDS, STALE_INTERVALS * $interval ),
        %more
    );
    return $topology && $self->_note_change(
        is_surveyed => 1,
        is_checked  => $more{warnings} && !defined $self->_hindrance,
        findings    => [ map { @{ $more{$_} // [] } } qw(obstacles handicaps warnings) ]
    );
}

sub show_checkup ( $self, $master, $checkup ) {
    my %is_shown = map  { $_ => 1 } $checkup->obstacles, $checkup->handicaps, $checkup->alarms;
    my @warnings = grep { !$is_shown{$_} && $_->severity ne 'note' } @{ $checkup->findings };
    $self->_obstacles( [ map { finding_row($_) } $checkup->obstacles ] );
    return $self->show_servers(
        $master, $checkup->topology,
        obstacles      => $self->_all_obstacles,
        handicaps      => [ map { finding_row($_) } $checkup->handicaps ],
        protections    => [ $checkup->protections ],
        if_master_died => $checkup->has_live_master ? election_row( $checkup->election ) : undef,
        semi_sync => $checkup->has_live_master ? ( $checkup->record->{semi_sync} // {} )->{is_active} ? 1 : 0 : undef,
            alarms   => $self->_alarms_with( check => $checkup->alarms ),
            warnings => [ map { finding_row($_) } @warnings ]
    );
}

# They are about a cluster that has changed since.
sub forget_findings ($self) {
    $self->_obstacles( [] );
    return $self->_update(
        obstacles      => $self->_all_obstacles,
        handicaps      => [],
        warnings       => [],
        protections    => [],
        if_master_died => undef,
        semi_sync      => undef,
        alarms         => $self->_alarms_with('check')
    );
}

sub show_failover ( $self, $dead ) {
    $self->show_servers( $dead, undef ) if !@{ $self->_rows };
    $self->_set_master($dead);
    $self->_change_row( $dead, state => 'dead', is_writable => undef );
    return $self->_show_rows( $self->_set_status('FAILOVER_RUNNING') );
}

# The status file goes on naming the dead master until the failover has ended, as MHA's does.
sub show_promotion ( $self, $new ) {
    $self->_set_master($new);
    $self->_change_row(
        $new,
        state       => 'alive',
        is_writable => 1,
        map { $_ => undef } qw(source source_address lag delay is_receiving is_applying)
    );
    $self->_show_rows;
    return $self->view && $self->view->touch;
}

# That the manager is checking, or failing over, is no loss of readiness. Nor is that back before it monitors.
sub _note_change ( $self, %more ) {
    my $on_change = $self->on_change or return;
    return $on_change->(
        servers   => $self->_rows,
        writers   => $self->writers,
        obstacles => [ grep { $_->{code} ne 'not_monitoring' || $self->_is_standing_by } @{ $self->_all_obstacles } ],
        alarms    => [ map { @$_ } @{ $self->_alarms }{ sort keys %{ $self->_alarms } } ],
        findings  => [],
        %more
    );
}

# Apart from the rows, which a failover encodes again while clients wait.
sub _progress ( $self, $topology, $is_waiting ) {
    return { map { $_->id => progress_row( $_, $topology, $is_waiting ) } $topology->alive };
}

sub _change_row ( $self, $config, %fields ) {
    @$_{ keys %fields } = values %fields for grep { $_->{id} eq $config->id } @{ $self->_rows };
    return;
}

sub _show_rows ( $self, %more ) {
    my ( $id, $retired ) = ( $self->master && $self->master->id, $self->cluster->retired );
    for my $row ( @{ $self->_rows } ) {
        $row->{role} =
              $row->{id} eq ( $id // q{} ) ? 'master'
            : $retired->{ $row->{id} }     ? 'retired'
            : defined $row->{source}       ? 'replica'
            :                                'other';
    }
    return $self->_update( master => $id, servers => $self->_rows, %more );
}

sub _all_obstacles ($self) {
    my ( $pause, $hindrance ) = ( $self->_pause, $self->_hindrance );
    my @own =
        $pause && $pause->{by} eq 'operator'
        ? [ paused => 'The manager is paused. End that with masterha_ctl resume.' ]
        : ();

    # From the moment that it is asked: letting go of the master can take long.
    $hindrance //= 'The manager is standing aside for another command.' if $pause && $pause->{by} eq 'hold';
    push @own, [ not_monitoring => $hindrance ] if defined $hindrance;
    return [ ( map { +{ code => $_->[0], host => undef, text => $_->[1] } } @own ), @{ $self->_obstacles } ];
}

# An alarm that lasts keeps its time, and is logged once.
sub _alarms_with ( $self, $origin, @findings ) {
    my ( $cluster, @alarms ) = ( $self->cluster );
    my %since = map { join( ' ', $_->{kind}, $_->{id} // () ) => $_->{at} } @{ $self->_alarms->{$origin} // [] };
    for my $finding (@findings) {
        my $server = first { $_->label eq ( $finding->host // q{} ) } $cluster->config->servers;
        my $since  = $since{ join ' ', $finding->code, $server ? $server->id : () };
        $cluster->log->error( 'ALARM: ' . $finding->text ) if !$since;
        push @alarms,
            { id => $server && $server->id, kind => $finding->code, at => $since // time, text => $finding->text };
    }
    return $self->_replace_alarms( $origin, @alarms );
}

sub _replace_alarms ( $self, $origin, @alarms ) {
    my $all = $self->_alarms;
    $all->{$origin} = \@alarms;
    return [ map { @{ $all->{$_} } } sort keys %$all ];
}

sub _update ( $self, %fields ) {
    return $self->view && $self->view->update(%fields);
}

1;
