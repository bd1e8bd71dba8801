package MasterHA::Daemon::OldMasters::Watcher;
use MasterHA::Class;

use List::Util qw(max min);
use MasterHA::Cluster::Demote;
use MasterHA::Cluster::Probes qw(probe_all);
use MasterHA::Control::Client;
use MasterHA::Daemon::OldMasters::Replica;
use MasterHA::Daemon::OldMasters::Vip;
use MasterHA::Error          qw(attempt error_kind error_text);
use MasterHA::Fence::Stopped qw(end_if_stopped);
use MasterHA::Node::Clock    qw(now seconds_left);
use MasterHA::State::Alarms  qw(save_alarm);
use Types::Standard          qw(Bool HashRef Num);

# Looks after one retired server. Once it is back, an old master must take no writes and hold no virtual IP, and a replica
# must take nothing from an old master. Either may rejoin.

use constant { PROBE_SECONDS => 1.5, LONGEST_RETRY_SECONDS => 600, ALARM_SECONDS => 60 };

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1, handles => ['log'] );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1, handles => [qw(id label)] );

has _entry                                               => ( is => 'rw', isa => HashRef );
has _address                                             => ( is => 'rw', isa => 'MasterHA::Daemon::OldMasters::Vip' );
has [qw(_is_back _is_mute)]                              => ( is => 'rw', isa => Bool,    default => 0 );
has [qw(_next_look _next_end _next_rejoin _rejoin_wait)] => ( is => 'rw', isa => Num,     default => 0 );
has _alarms                                              => ( is => 'ro', isa => HashRef, default => sub { {} } );

sub BUILD ( $self, $ ) {
    $self->_address( MasterHA::Daemon::OldMasters::Vip->new( map { $_ => $self->$_ } qw(cluster config) ) );
    $self->_entry( $self->cluster->retired->{ $self->id } );
    return $self->_entry->{keeps_vip} && $self->_address->suspect;
}

sub is_done ($self) {
    return !$self->_needs_us && $self->_address->is_settled;
}

sub look ($self) {
    my $server = $self->cluster->server( $self->config );
    $self->_take_address;
    return if !$self->_needs_us;
    $self->_end_stopped_process;
    if ( $server->is_connected && $server->connection->is_readable ) {    # it has hung up
        $server->disconnect;
        $self->_note_absence;
    }
    return                      if seconds_left( $self->_next_look );
    return $self->_note_absence if !$server->is_connected && !$self->_answers;

    $self->_next_look( now() + $self->config->ping_interval );

    # No snapshot of one that is writable: that can hang behind its commits.
    my ( $server_id, $snapshot );
    my $error = attempt {
        if   ( $server->connect->is_writable ) { $server_id = $server->value('@@GLOBAL.server_id') }
        else                                   { $snapshot  = $server->snapshot }
    };
    return $self->_note_absence if $error && error_kind($error) ne 'sql';
    return $self->_alarm( refusing => 'It answers, but we cannot log in, so it may be '
            . ( $self->_entry->{was_replica} ? 'following the old master: ' : 'writable: ' )
            . error_text($error) )
        if $error;

    $self->_address->suspect if !$self->_is_back && !$self->_entry->{was_replica};
    if    ( $self->_entry->{was_replica} ) { $self->_look_at_replica() }
    elsif ($snapshot)                      { $self->_look_at_read_only($snapshot) }
    else                                   { $self->_demote($server_id) }
    $self->_tell_manager if !$self->_is_back;
    $self->_is_back(1);
    return $snapshot && $self->config->auto_rejoin && $self->_address->is_settled && $self->_rejoin;
}

# A mysqld that its lease has stopped would stay so for ever. The failover may not have known of that lease.
sub _end_stopped_process ($self) {
    return if !$self->_entry->{by_lease} && !$self->_is_mute;
    return if $self->_is_back || seconds_left( $self->_next_end );
    my $was_ended = end_if_stopped( $self->cluster, $self->config );
    $self->_next_end( defined $was_ended ? 9**9**9 : now() + $self->config->ping_interval );
    return $was_ended
        && $self->log->info( $self->label . ': ended the mysqld that its lease had stopped. It starts read-only.' );
}

sub _look_at_read_only ( $self, $snapshot ) {
    $self->log->info( $self->label . ', an old master, is back and read-only.' ) if !$self->_is_back;
    $self->cluster->survey if grep { $_->receiver_runs } @{ $snapshot->channels };    # it may have rejoined
    return;
}

sub _look_at_replica ($self) {
    return if $self->cluster->is_busy_with( $self->id );
    my $replica = MasterHA::Daemon::OldMasters::Replica->new( map { $_ => $self->$_ } qw(cluster config) );
    my $news    = $replica->keep_from_old_master;
    return if !$self->_is_retired || !$news && $self->_alarms->{left_behind};
    return $self->_alarm(
        left_behind => join ' ',
        $news // 'It does not follow the master.',
        'Attach it with masterha_rejoin --host=' . $self->config->hostname . ' --port=' . $self->config->port . '.'
    );
}

# A rejoin that failed at the last step is finished even if the server has connected by itself since.
sub _needs_us ($self) {
    return $self->_is_retired || $self->config->auto_rejoin && $self->cluster->is_rejoining( $self->id );
}

sub _is_retired ($self) {
    return !!$self->cluster->retired->{ $self->id };
}

sub _answers ($self) {
    my ($knock) = probe_all( [ $self->config, PROBE_SECONDS ] );
    $self->_is_mute( !!( $self->config->fence && $knock->{connected} && $knock->{timed_out} ) );
    return $knock->{answer} eq 'alive';
}

sub _note_absence ($self) {
    return if !$self->_is_back;
    $self->$_(0) for qw(_is_back _next_look _next_rejoin _rejoin_wait);
    %{ $self->_alarms } = ();
    return;
}

sub _demote ( $self, $server_id ) {
    my $master = $self->cluster->survey->writer;
    return if !$self->_is_retired || $self->cluster->is_busy_with( $self->id );
    return $self->_alarm(
        left_writable => 'It is back and writable. It is left so, because no other master is serving.' )
        if !$master;
    return $self->_alarm( left_writable => 'What answers at its address has the server_id of the master, '
            . $master->label
            . ', so it is left alone. Give each section an address that never moves.' )
        if $server_id == $master->server_id;

    my $error = attempt { MasterHA::Cluster::Demote->new( server => $self->cluster->server( $self->config ) )->run };
    return $self->_alarm(
        left_writable => 'It is back and writable, and could not be made read-only: ' . error_text($error) )
        if $error;
    $self->_take_address( $self->config->ssh_connection_timeout );    # before a report script can hold us up
    return $self->_alarm( demoted => 'It came back writable, so it was made read-only and its sessions were ended. '
            . 'It may hold writes that '
            . $master->label
            . ' lacks: masterha_rejoin tells.' );
}

sub _take_address ( $self, $patience = 0 ) {
    my $news = $self->_address->take_back( $patience, sub () { $self->cluster->survey->writer } );
    return $news && $self->_alarm( address => $news );
}

sub _rejoin ($self) {
    return if seconds_left( $self->_next_rejoin ) || $self->cluster->state->is_locked;
    $self->_next_rejoin( now() + $self->_rejoin_wait( $self->_longer_wait ) );
    return if !$self->cluster->survey->writer || !$self->_needs_us;

    $self->log->info( 'Trying to rejoin ' . $self->label . ', since it has auto_rejoin=1.' );
    my $error = attempt {
        require MasterHA::Operation::Rejoin;
        MasterHA::Operation::Rejoin->new( cluster => $self->cluster, config => $self->config )->run;
    };
    if ( !$error ) {
        delete $self->cluster->retired->{ $self->id };
        return $self->_tell_manager;
    }
    return if error_kind($error) eq 'busy' && $self->cluster->state->is_locked;    # another server's came first
    $self->_next_rejoin( error_kind($error) eq 'diverged' ? 9**9**9 : now() + $self->_rejoin_wait );
    return $self->_alarm( not_rejoined => 'It was not rejoined: ' . error_text($error) );
}

sub _longer_wait ($self) {
    return min( LONGEST_RETRY_SECONDS, max( 2 * $self->_rejoin_wait, 5 * $self->config->ping_interval ) );
}

# A state that lasts is reported once; a server that is made writable again and again, once a minute.
sub _alarm ( $self, $kind, $text ) {
    my ( $cluster, $before ) = ( $self->cluster, $self->_alarms->{$kind} );
    return if $before && $before->{text} eq $text && ( $kind ne 'demoted' || now() - $before->{at} < ALARM_SECONDS );
    $self->_alarms->{$kind} = { text => $text, at => now() };
    my $was_replica = $self->_entry->{was_replica};
    $text = $self->label . ( $was_replica ? ', a replica that was left behind' : ', an old master' ) . ": $text";
    $self->log->error("ALARM: $text");

    my $error = attempt {
        save_alarm(
            $cluster->state,
            id   => $self->id,
            kind => $kind,
            move => $self->_entry->{move},
            text => $self->log->masked($text)
        )
    };
    $self->log->error( error_text($error) ) if $error;
    $self->_tell_manager;
    my $result = $cluster->hooks->report(
        master  => $self->config,
        subject => $cluster->config->app
            . ( $was_replica ? ': the replica ' : ': the old master ' )
            . $self->label
            . ' needs attention',
        body  => $self->log->masked("$text\n"),
        facts => { alarm => $kind },
    );
    return $result && !$result->is_ok && $self->log->error( 'report_script ' . $result->text );
}

sub _tell_manager ($self) {
    return MasterHA::Control::Client->new( state => $self->cluster->state )->refresh;
}

1;
