package MasterHA::Recovery::Feed;
use MasterHA::Class;

use List::Util                   qw(sum0 uniq);
use MasterHA::Decision::Coverage qw(gtids_in is_before);
use MasterHA::Error              qw(attempt error_kind error_text fail);
use MasterHA::Host;
use MasterHA::Node::Position qw(position_text);
use MasterHA::Recovery::Replay;
use MasterHA::Report::Transfer qw(transfer_reporter);
use Types::Standard            qw(ArrayRef Bool HashRef Str);

# Gives one survivor the events that it lacks. A feeder on its own host plays the dead master, so its own applier
# executes them, with its filters and GTIDs, and its own position records how far it got.

use constant { SILENCE_SECONDS => 30, MOST_UPLOADS => 16 };

has survivor => ( is => 'ro', isa => 'MasterHA::Recovery::Replica', required => 1, handles => [qw(config label log)] );
has spool    => ( is => 'ro', isa => 'MasterHA::Recovery::Spool',   required => 1 );
has app      => ( is => 'ro', isa => Str, required => 1 );

has _local_node =>
    ( is => 'lazy', builder => sub ($self) { MasterHA::Host->new( config => $self->config, is_local => 1 ) } );
# The pieces that are on their way, as { name, answer }. The request for the feeder follows them without a pause.
has _uploads       => ( is => 'ro', isa => ArrayRef, default => sub { [] } );
has _stored        => ( is => 'ro', isa => HashRef,  default => sub { {} } );
has _has_no_feeder => ( is => 'rw', isa => Bool,     default => 0 );

sub place ($self) {
    my $name = join '-', $self->app, $self->survivor->snapshot->server_id, $self->survivor->tag;
    return {
        workdir => $self->_is_from_here ? $self->spool->state->path : $self->config->remote_workdir,
        name    => $name
    };
}

sub call ( $self, @request ) {
    return $self->_ask(@request)->();
}

# Returns a function that waits for the answer.
sub _ask ( $self, $name, $arguments = {}, %options ) {
    my @request = ( $name, { place => $self->place, %$arguments }, %options );
    return $self->survivor->relay_logs->ask( @request, timeout => SILENCE_SECONDS ) if !$self->_is_from_here;
    my $request = $self->_local_node->ask(@request);
    return sub () { $request->result( timeout => SILENCE_SECONDS ) };
}

sub replay ($self) {
    return MasterHA::Recovery::Replay->new( feed => $self );
}

sub can_feed ($self) {
    return !$self->_has_no_feeder && !$self->config->disable_log_bin && !$self->_is_from_here;
}

# Both threads are stopped at $from. Afterwards the channel may still point at the feeder.
# $next_part gives the routes that go on from this one, as Recovery::HeadStart does, and then undef.
sub run ( $self, $route, $from, $next_part = undef ) {
    my $job = $self->_upload( $route, $from );
    if ( !$self->can_feed ) {
        $self->_finish_uploads;
        return $self->replay->run($job);
    }

    my $error = attempt { $self->_serve( $job, $route, $next_part ) } or return;
    die $error if error_kind($error) ne 'no_feeder';
    $self->log->warning( $self->label . ': replaying through mysqlbinlog instead, because ' . error_text($error) );
    $self->survivor->put_back( $self->survivor->settle ) if !$self->survivor->is_at_home;
    $self->_has_no_feeder(1);

    # Temporary tables end with a replay's session, so it waits for the next round, which has the whole route.
    return $next_part ? () : $self->replay->run($job);
}

# MySQL without GTIDs lets us change the source under a running applier, which then finishes its torn transaction.
sub continue_torn ( $self, $route, $from ) {
    my $survivor = $self->survivor;
    my $job      = $self->_upload( $route, $from );
    $survivor->change( $self->_start_feeder($job), position => $survivor->channel->read );
    $survivor->replication->start_receiver;
    return $self->_wait( $job, $route );
}

# Only once the channel has left the port: whoever owns it next could run SQL as the applier.
# The record of a failed replay stays, so that nobody repeats it.
sub clear ($self) {
    attempt { $self->call('clear_place') if $self->call('apply_status')->{state} ne 'failed' };
    return;
}

# Without SSH to its host we replay from the manager's. Only MySQL's GTIDs make that safe to repeat from anywhere.
sub _is_from_here ($self) {
    my $survivor = $self->survivor;
    return
           defined $survivor->relay_logs->why_unreachable
        && $survivor->flavor eq 'mysql'
        && $survivor->settings->{gtid}
        && !$self->config->requires_tls;
}

sub _upload ( $self, $route, $from ) {
    my @pieces = @{ $route->{pieces} };
    $self->log->info(
        sprintf '%s: feeding %s to %s%s.',
        $self->label, position_text($from),
        position_text( $route->{last_commit} ),
        $route->{hole} ? ', and the rest as it arrives' : q{}
    );
    @{ $self->_uploads } = ();
    $self->_start_uploads(@pieces);
    my $survivor = $self->survivor;
    return {
        pieces => [ map { $_->{name} } @pieces ],
        from   => $from,
        to     => $route->{last_commit},
        flavor => $survivor->flavor,

        # A GTID replica's position can lie before transactions that it already has.
        have      => $survivor->settings->{gtid} ? $survivor->channel->executed_gtids->text : undef,
        is_placed => $survivor->flavor eq 'mariadb' && $survivor->is_placed ? 1             : 0,
        logged    => $survivor->snapshot->variable('gtid_binlog_state'),
    };
}

sub _start_uploads ( $self, @pieces ) {
    for my $piece ( grep { !$self->_stored->{ $_->{name} } } @pieces ) {
        my $path = $self->spool->path_of($piece);
        open my $file, '<:raw', $path or fail( "Cannot read $path: $!", kind => 'io' );
        my $reporter = transfer_reporter( $self->log, $self->label . ': sending events', $file, $piece->{bytes} );
        my $answer   = $self->_ask( store => { %$piece{qw(name md5)} }, from => $file, on_progress => $reporter );
        push @{ $self->_uploads }, { name => $piece->{name}, answer => $answer };
        $self->_finish_uploads if @{ $self->_uploads } >= MOST_UPLOADS;
    }
    return;
}

sub _finish_uploads ($self) {
    for my $upload ( splice @{ $self->_uploads } ) {
        $upload->{answer}->();
        $self->_stored->{ $upload->{name} } = 1;
    }
    return;
}

sub _serve ( $self, $job, $route, $next_part ) {
    my ( $survivor, $number, @pieces ) = ( $self->survivor, 0, @{ $route->{pieces} } );
    $survivor->change_and_start( $self->_start_feeder($job), $survivor->placed_at( $job->{from} ) );
    while ( my $part = $next_part && $next_part->() ) {
        my @names = map { $_->{name} } @{ $part->{pieces} };
        $self->_start_uploads( @{ $part->{pieces} } );
        my $answer = $self->_ask( feed_more => { number => ++$number, pieces => \@names, to => $part->{last_commit} } );
        $self->_finish_uploads;
        $answer->();
        @pieces    = uniq @pieces, @{ $part->{pieces} };
        $job->{to} = $part->{last_commit};
    }
    return $self->_wait( $job, { pieces => \@pieces } );
}

# Returns the changes that point the channel at it.
sub _start_feeder ( $self, $job ) {
    my $survivor = $self->survivor;
    my %server   = (
        mysql_port        => $survivor->snapshot->variable('port'),
        gtid_mode         => $survivor->snapshot->variable('gtid_mode') // 'OFF',
        auto_position     => $survivor->settings->{requires_gtid},
        replica_server_id => $survivor->snapshot->server_id,
        server_uuid       => $survivor->origin->{source_uuid},
    );
    my ( $answer, $feeder ) = $self->_ask( feed => { %$job, %server } );
    $self->_finish_uploads;
    my $error = attempt { $feeder = $answer->() };
    fail( error_text($error), kind => error_kind($error) eq 'node' ? 'no_feeder' : error_kind($error) ) if $error;

    $survivor->server->set_globals( slave_compressed_protocol => 'OFF' )
        if $survivor->snapshot->is_on('slave_compressed_protocol');
    return host => '127.0.0.1', port => $feeder->{port}, $survivor->feeding_settings;
}

sub _wait ( $self, $job, $route ) {
    my $survivor = $self->survivor;
    my @pieces   = @{ $route->{pieces} };
    my $gtids    = defined $job->{have} && $survivor->channel->in_its_domains( gtids_in( $job->{flavor}, @pieces ) );

    # MariaDB's GTIDs can seem reached too early, and its position while another domain is still being applied.
    my $by_position = !$gtids || $job->{flavor} eq 'mariadb';
    $survivor->reach(
        'applying the events that it lacks',
        $gtids       ? ( gtids    => $gtids )                    : (),
        $by_position ? ( position => $job->{to}, may_stop => 1 ) : (),
        watch => sub ($channel) { $self->_watch( $channel, $job ) },
        left  => sub ($at) {
            sum0 map { _bytes_after( $_, $at ) } @pieces;
        },
    );
    return;
}

# Once all has arrived, the receiver is stopped while the applier works, which saves a round trip afterwards.
sub _watch ( $self, $channel, $job ) {
    my $has_all =
        $job->{flavor} eq 'mysql' && !$channel->gtid_use && $channel->read && !is_before( $channel->read, $job->{to} );
    return $self->_require_feeder($channel) if !$has_all;
    return $channel->receiver_runs && $self->survivor->replication->stop_receiver;
}

sub _require_feeder ( $self, $channel ) {
    return if $channel->receiver_runs && !$channel->receiver_errno && $channel->receiver_state !~ /reconnect/i;
    my $status = $self->call('feed_status');
    my $why    = $status->{error} // $channel->receiver_error // 'the connection ended';
    $why .= "; it refused $status->{refused}"                      if defined $status->{refused};
    $why .= "; it did not know the query $status->{unknown_query}" if defined $status->{unknown_query};
    fail( "its mysqld cannot reach the feeder on its own loopback: $why", kind => 'no_feeder' )
        if $status->{running} && !$status->{connections};
    fail( $self->label . ": the feeder failed: $why", kind => 'feeder' );
}

sub _bytes_after ( $piece, $at ) {
    return 0 if !is_before( $at, $piece->{end} );
    return $piece->{end}{pos} - $at->{pos} if $at->{file} eq $piece->{end}{file} && is_before( $piece->{from}, $at );
    return $piece->{bytes} -
        ( $at->{file} eq $piece->{from}{file}
            && is_before( $piece->{from}, $at ) ? $at->{pos} - $piece->{from}{pos} : 0 );
}

1;
