package MasterHA::Cluster::Repoint;
use MasterHA::Class;

use MasterHA::Decision::Address qw(is_side_network source_address);
use MasterHA::Error             qw(attempt error_text fail);
use MasterHA::Node::Clock       qw(wait_until);
use MasterHA::Server::AtOnce    qw(at_once);
use MasterHA::Server::SourceList;
use Types::Standard qw(ArrayRef Maybe Str);

# Points replicas at one source, and sees them receive from it.

use constant { CONNECT_SECONDS => 10, AUTHENTICATION_FAILED => 2061 };

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1 );

# The configs of the source, and of the one that the replicas followed before.
has [qw(source old_source)] => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1 );

# The account that the source itself replicated with: the default for repl_user.
has source_user => ( is => 'ro', isa => Maybe [Str] );

has _interfaces => ( is => 'lazy', isa => ArrayRef );

sub _build__interfaces ($self) {
    my $answer;
    attempt { $answer = $self->cluster->host( $self->source )->call( 'addresses', {}, timeout => 2 ) };
    return $answer ? $answer->{addresses} : [];
}

sub user ($self) {
    return $self->source->repl_user // $self->source_user;
}

# Its { host, port } for a replica that knew the old source as $used_host.
sub address ( $self, $used_host ) {
    my $source = $self->source;
    my %facts  = (
        used     => $used_host,
        resolved => $self->cluster->addresses->{$used_host},
        old      => $self->old_source,
        new      => $source
    );
    $facts{interfaces} = $self->_interfaces if is_side_network(%facts) && !defined $source->repl_host;
    return { host => source_address(%facts), port => 0 + $source->port };
}

# Without repl_password each replica keeps the login that it has.
sub login ($self) {
    my $password = $self->source->repl_password;
    return defined $password ? ( user => $self->user, password => $password ) : ();
}

# Starts both threads. A source can still refuse the position after the IO thread has said Yes,
# so we wait for the first events.
sub start ( $self, $replication ) {
    return $self->launch( $replication, 1 )->();
}

# Enough to prove the login, and to acknowledge.
sub start_receiver ( $self, $replication ) {
    return $self->launch( $replication, 0 )->();
}

# Either of those without the wait. Returns a function that does the rest.
sub launch ( $self, $replication, $must_apply ) {
    my $list = MasterHA::Server::SourceList->new( server => $replication->server, channel => $replication->name );
    my ( $channel, @entries ) = at_once( sub () { $replication->channel }, sub () { _entries_of($list) } );
    $self->_keep_at_source( $list, $channel, @entries );
    my $outcome = _try( $replication, $channel, $must_apply );
    return sub () { $self->_confirm( $replication, $outcome->(), $must_apply ) };
}

sub _confirm ( $self, $replication, $channel, $must_apply ) {

    # caching_sha2_password without TLS needs the source's public key until that has cached the account.
    if ( $channel->receiver_errno == AUTHENTICATION_FAILED && $replication->server->dialect->is_mysql_since( 8, 0 ) ) {
        $replication->stop_receiver;
        $replication->change( get_public_key => 1 );
        $channel = _try( $replication, $replication->channel, $must_apply )->();
    }
    return if $channel->is_receiving && ( $channel->applier_runs || !$must_apply );
    my $why = $channel->receiver_error // $channel->applier_error
        // 'it has not connected within ' . CONNECT_SECONDS . ' s';
    fail( $replication->server->label . ': replication from ' . $self->source->label . " does not run: $why",
        kind => 'applier' );
}

sub _entries_of ($list) {
    my @entries;
    attempt { @entries = $list->entries };    # the check names the grant
    return @entries;
}

# With SOURCE_CONNECTION_AUTO_FAILOVER a replica would go back to a former master by itself.
sub _keep_at_source ( $self, $list, $channel, @entries ) {
    my ( $server, $log ) = ( $list->server, $self->cluster->log );
    my @others = grep { !$channel->points_at($_) && $self->_is_other_member($_) } @entries or return;
    my $names  = join ', ', map { "$_->{host}:$_->{port}" } @others;
    my $error = attempt { $list->replace( { host => $channel->source_host, port => $channel->source_port }, @others ) };
    return $log->warning( $server->label
            . ": take $names off its list for SOURCE_CONNECTION_AUTO_FAILOVER, or it may go there: "
            . error_text($error) )
        if $error;
    return $log->info( $server->label
            . ': in its list for SOURCE_CONNECTION_AUTO_FAILOVER, '
            . $channel->source_text
            . " replaces $names." );
}

sub _is_other_member ( $self, $entry ) {
    my %is_its = map { lc() => 1 } $entry->{host}, @{ $self->cluster->addresses->{ $entry->{host} } // [] };
    return grep { $is_its{ lc() } } map { ( $_->hostname, $_->ip // (), $_->repl_host // () ) }
        grep { $_->port == $entry->{port} && $_->id ne $self->source->id } $self->cluster->config->servers;
}

# Returns a function that waits for the outcome, and returns the channel.
sub _try ( $replication, $channel, $must_apply ) {
    return sub () { return $channel }
        if $channel->is_receiving && ( $channel->applier_runs || !$must_apply );
    my $space = $channel->relay_log_space;
    _end_old_attempt( $replication, $channel, $must_apply );
    $must_apply ? $replication->start : $replication->start_receiver;
    my $has_outcome = sub () {
        $channel = $replication->channel;
        return
               $channel->receiver_errno
            || $must_apply && !$channel->applier_runs
            || $channel->is_receiving && $channel->relay_log_space != $space;
    };
    return sub () {
        wait_until( CONNECT_SECONDS, $has_outcome );
        return $channel;
    };
}

# A receiver that has failed before sleeps for MASTER_CONNECT_RETRY, ignores START, and keeps showing that error.
# The applier starts first: once both threads have stopped, MariaDB with GTIDs deletes the relay logs.
sub _end_old_attempt ( $replication, $channel, $must_apply ) {
    return                      if !$channel->receiver_runs || $channel->is_receiving;
    $replication->start_applier if $must_apply && !$channel->applier_runs;
    return $replication->stop_receiver;
}

# People's scripts cut this line by its punctuation.
sub hint ( $self, $position, $uses_gtid, $flavor ) {
    my $source = $self->source;
    my $host   = $source->hostname eq $source->ip ? $source->ip : $source->hostname . ' or ' . $source->ip;
    my $start =
         !$uses_gtid           ? "MASTER_LOG_FILE='$position->{file}', MASTER_LOG_POS=$position->{pos}"
        : $flavor eq 'mariadb' ? 'MASTER_USE_GTID=slave_pos'
        :                        'MASTER_AUTO_POSITION=1';
    return sprintf q{ All other slaves should start replication from here. Statement should be: }
        . q{CHANGE MASTER TO MASTER_HOST='%s', MASTER_PORT=%d, %s, MASTER_USER='%s', MASTER_PASSWORD='xxx';},
        $host, $source->port, $start, $self->user // q{};
}

1;
