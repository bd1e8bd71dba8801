package MasterHA::Operation::Failover::Survivors;
use MasterHA::Class;

use List::Util                   qw(first uniq);
use MasterHA::Decision::Coverage qw(furthest gtids_in is_before);
use MasterHA::Decision::Fitness  qw(narrower_filter);
use MasterHA::Decision::Holdings;
use MasterHA::Error          qw(attempt error_kind error_text fail);
use MasterHA::Node::Gtid     qw(gtid_set is_in_binlog_state);
use MasterHA::Node::Position qw(compare_positions position_text);
use MasterHA::Recovery::BringUpToDate;
use MasterHA::Recovery::History;
use MasterHA::Recovery::Replica;
use MasterHA::Recovery::Spool;
use MasterHA::Recovery::Tail;
use MasterHA::Server::Survey qw(run_on_all);
use Types::Standard          qw(ArrayRef Bool HashRef InstanceOf Object);

# The survivors as a group: what they hold, and what must be kept safe for whom.

use constant { STOP_SECONDS => 15, MARKS_SECONDS => 1 };

has cluster  => ( is => 'ro', isa => InstanceOf ['MasterHA::Cluster'],            required => 1, handles => ['log'] );
has journal  => ( is => 'ro', isa => InstanceOf ['MasterHA::State::Journal'],     required => 1 );
has topology => ( is => 'ro', isa => InstanceOf ['MasterHA::Decision::Topology'], required => 1 );
has guard    => ( is => 'ro', isa => Object, required => 1 );

has tail => ( is => 'lazy', isa => InstanceOf ['MasterHA::Recovery::Tail'] );

# Who held what when the IO threads stopped.
has holdings => ( is => 'lazy', isa => InstanceOf ['MasterHA::Decision::Holdings'], clearer => 1 );

# By id: why a server takes no further part.
has dropped => ( is => 'ro', isa => HashRef, default => sub { {} } );
# True once the spool holds all that the other replicas lack, so that relay logs need no more protection.
has is_spooled => ( is => 'rw', isa => Bool, default => 0 );

# MariaDB's position at the end of the tail, once a replica has shown it.
has _gtids_at_end => ( is => 'rw' );

has _everyone => ( is => 'lazy', isa => ArrayRef );
has [qw(_fed _purged)] => ( is => 'ro', isa => HashRef, default => sub { {} } );

sub app       ($self) { return $self->cluster->config->app }
sub uses_gtid ($self) { return $self->journal->get('uses_gtid') }
sub flavor    ($self) { return $self->journal->get('flavor') }

sub everyone ($self) {
    return @{ $self->_everyone };
}

sub survivors ($self) {
    return grep { !$self->dropped->{ $_->id } } $self->everyone;
}

sub survivor ( $self, $id ) {
    return first { $_->id eq $id } $self->survivors;
}

# By id: the replicas that did not answer when the failover began, or when it was resumed.
sub absent ($self) {
    my @gone   = grep { !$_->is_alive && $self->journal->get('replicas')->{ $_->id } } @{ $self->topology->snapshots };
    my %absent = ( %{ $self->journal->get('absent') }, map { $_->id => $_->error } @gone );
    return %absent;
}

# What became of each replica but the new master, in config order.
sub results ( $self, $were_repointed ) {
    my %errors  = ( $self->absent, %{ $self->dropped } );
    my %is_ours = ( %errors, %{ $self->journal->get('replicas') } );
    delete $is_ours{ $self->journal->get('commit')->{new_master}{id} };
    return map {
        my $config = $_;
        +{
            error        => $errors{ $_->id },
            was_fed      => $self->_fed->{ $_->id } // 0,
            is_repointed => $were_repointed ? 1 : 0,
            map { $_ => $config->$_ } qw(id label hostname port)
        }
    } grep { $is_ours{ $_->id } } $self->cluster->config->servers;
}

sub drop ( $self, $survivor, $why ) {
    my $label = $survivor->label;
    $self->dropped->{ $survivor->id } //= error_text($why) =~ s/\A\Q$label\E: //r;
    $self->log->warning( "$label is left out: " . $self->dropped->{ $survivor->id } );
    return;
}

sub verify_locks ($self) {
    $self->drop( $_, 'our session with it is lost' ) for map { $self->survivor($_) // () } $self->guard->verify_all;
    return;
}

sub leveller ( $self, $survivor ) {
    return MasterHA::Recovery::BringUpToDate->new( recovery => $self, survivor => $survivor );
}

# Purging goes off first, and a stopped applier starts before its IO thread stops: MariaDB would otherwise drop
# the relay log. A replica whose IO thread does not stop could go on receiving, so it is left out.
sub stop_receiving ($self) {
    my @survivors = $self->survivors;

    # An IO thread that waits for disk space may not stop before it has some.
    my %is_full = map { $_->id => $_->channel->receiver_state =~ /disk space/i ? 1 : 0 } @survivors;
    my $stop    = sub ( $seconds, @some ) {
        %{ run_on_all( $seconds, map { [ $_->server, $self->stop_statements($_) ] } @some ) };
    };
    my %answers = (
        $stop->( STOP_SECONDS, grep { !$is_full{ $_->id } } @survivors ),
        $stop->( 1,            grep { $is_full{ $_->id } } @survivors )
    );
    for my $survivor (@survivors) {
        my $error = $answers{ $survivor->id }{error} // attempt { $survivor->refresh };
        $error = sprintf 'the disk of its relay log (%s) is full, and its IO thread does not stop',
            $survivor->snapshot->relay_dir
            if $error && $is_full{ $survivor->id };
        $self->drop( $survivor, $error ) if $error;
    }
    for my $survivor ( $self->survivors ) {
        $survivor->relay_logs->why_unreachable( $self->cluster->ssh_problems->{ $survivor->id } ) if $self->uses_gtid;
        $survivor->relay_logs->start_pinning;
    }
    $_->origin->{read} = $_->read for $self->journal->get('are_stopped') ? () : $self->survivors;
    $self->clear_holdings;
    return $self->journal->note(
        are_stopped => 1,
        $self->uses_gtid ? ( wanted_gtids => $self->wanted_gtids->text ) : ()
    );
}

sub stop_statements ( $self, $survivor ) {
    my ( $channel, $replication ) = ( $survivor->channel, $survivor->replication );
    my $should_start = $channel->receiver_runs && !$channel->applier_runs && !$channel->applier_error;
    return (
          $survivor->snapshot->is_on('relay_log_purge')
        ? $survivor->server->set_statement( relay_log_purge => 'OFF' )
        : (),
        $should_start           ? $replication->statement( START => 'SQL_THREAD' ) : (),
        $channel->receiver_runs ? $replication->statement( STOP  => 'IO_THREAD' )  : (),
    );
}

sub latest_first ($self) {
    my @placed = sort { compare_positions( $b->read, $a->read ) } grep { $_->channel && $_->read } $self->everyone;
    return @placed;
}

# Finds the furthest that any replica has received. One that has died since still counts, as does its relay log.
sub find_top ($self) {
    my $tail = $self->tail;
    for my $survivor ( $self->latest_first ) {
        last if $tail->top && !is_before( $tail->top, $survivor->read );
        $tail->raise_to( $survivor->received // $survivor->channel->executed );
    }
    $tail->history( $self->_history );
    return if $tail->top || !$self->uses_gtid;
    return $tail->raise_to(
        scalar furthest( map { $tail->start_for( $_->channel->held_gtids ) } grep { $_->channel } $self->survivors ) );
}

# Only the latest replica is waited for, and not for long.
sub _history ($self) {
    my ( $seconds, $holder, %marks ) = (MARKS_SECONDS);
    for my $survivor ( uniq $self->latest_first, grep { $_->channel } $self->everyone ) {
        my $marks = $survivor->relay_logs->marks_within($seconds);
        $seconds = 0;
        next if !$marks || !@{ $marks->{current} } || !$survivor->relay_logs->is_pinned && !$survivor->is_at_home;
        $marks{ $survivor->id } = $marks;
        $holder //= $survivor->id;
    }
    return MasterHA::Recovery::History->new( marks => \%marks, holder => $holder );
}

# A replica that has restarted may have forgotten relay logs that hold the only copy. One that has connected again since
# does not show that, so where the binlog has failed us, all that are at hand are asked.
sub _read_earlier_relay_logs ($self) {
    my $tail = $self->tail;
    for my $survivor ( $self->everyone ) {
        my ( $relay_logs, @ends ) = ( $survivor->relay_logs );
        next
            if defined $relay_logs->why_unreachable
            || !$survivor->has_restarted && ( $tail->is_whole || !$relay_logs->is_at_hand );
        my $error = attempt {
            @ends = grep { $_->{position} } $relay_logs->ends( $relay_logs->logs );
            $tail->raise_to( $relay_logs->start ) if @ends && !$tail->end && $tail->allows_gaps;
        };
        $self->log->warning( 'Cannot read ' . $relay_logs->label . ': ' . error_text($error) )
            if $error && $survivor->has_restarted;
        for my $end ( reverse @ends ) {
            next if !$tail->end || !is_before( $tail->end, $end->{position} );
            my $logs    = { %{ $relay_logs->logs }, last_file => $end->{last_file} };
            my $problem = $tail->extend_from( $relay_logs, logs => $logs );
            $self->log->warning(
                sprintf '%s had received up to %s before it restarted, but not all of that can be read: %s',
                $survivor->label,
                position_text( $end->{position} ),
                $problem // 'its relay logs leave something out'
            ) if is_before( $tail->end, $end->{position} );
        }
    }
    return;
}

# A replica whose relay log we cannot read may hold more than the tail. Only its own applier can tell.
sub account_for_unread_relay_logs ($self) {
    $self->_read_earlier_relay_logs;
    return if $self->uses_gtid;
    for my $survivor ( grep { !$_->received } $self->latest_first ) {
        next
            if !is_before( $self->tail->end, $survivor->read )
            && ( $self->tail->is_whole || !$survivor->may_hold_more_than_read );
        my $error = $survivor->channel->delay ? 'it is a delayed replica' : attempt { $survivor->drain };
        fail(
            sprintf '%s has received up to %s, more than any log that we can read, and cannot apply it (%s). '
                . 'Promoting another server would lose those commits. Make its relay logs readable over SSH, or take it out of the config',
            $survivor->label, position_text( $survivor->read ), error_text($error)
        ) if $error;
        $self->tail->raise_to( $survivor->received );
    }
    return;
}

# A replica that has been left out still counts, unless ignore_fail lets us do without what only it has.
sub wanted_gtids ($self) {
    my @counted  = grep { !$self->dropped->{ $_->id } || !$_->config->ignore_fail } $self->everyone;
    my $holdings = %{ $self->dropped } ? $self->_holdings_of(@counted) : $self->holdings;
    return $holdings->wanted_gtids->union( gtid_set( $self->flavor, $self->journal->get('wanted_gtids') ) );
}

# All that the new master must have.
sub goal_gtids ($self) {
    my $commit = $self->journal->get('commit');
    return gtid_set( $self->flavor, $commit->{goal_gtids} ) if $commit;
    my @pieces = $self->flavor eq 'mysql' ? @{ $self->tail->spool->pieces } : $self->tail->rescued_pieces;
    return $self->_gtids_at_end // $self->wanted_gtids->followed_by( gtids_in( $self->flavor, @pieces ) );
}

# For a MariaDB replica that has all of the tail. Returns what others hold beyond it; if nothing, its GTIDs are the goal.
sub check_at_end ( $self, $survivor ) {
    my ( $channel, $goal ) = ( $survivor->channel, $self->goal_gtids );
    my $held    = $channel->executed_gtids;
    my $owed    = $self->journal->get('commit') ? $goal : $self->wanted_gtids;
    my @missing = grep { !$self->_is_within_tail( $_, $survivor ) } split /,/,
        $channel->in_its_domains($owed)->minus($held)->text;
    $self->_gtids_at_end( $held->only( $goal->origins ) ) if !@missing;
    return gtid_set( mariadb => join ',', @missing );
}

# By position, one MariaDB replica may still use GTIDs. After a restart only they show that it is ahead of the tail.
sub held_without_position ( $self, $survivor ) {
    my $held    = $survivor->channel->executed_gtids;
    my @holders = grep { $_->flavor eq 'mariadb' && $_->has_restarted && $_->settings->{gtid} && $_ != $survivor }
        $self->everyone;
    my @missing = map {
        split /,/,
            $_->snapshot->channel_named( $_->settings->{name} )->executed_gtids->only( $held->origins )->minus($held)
            ->text
    } @holders;
    return gtid_set( mariadb => join ',', grep { !$self->_has_logged( $survivor, $_ ) } @missing );
}

# Has it executed all that the replicas had received? On MariaDB a higher number from another server does not show that.
sub has_all_wanted ( $self, $survivor ) {
    my ( $wanted, $held ) = ( $self->wanted_gtids, $survivor->channel->executed_gtids );
    return !!0 if !$held->contains($wanted);
    return !grep { !$held->reaches($_) && !$self->_has_logged( $survivor, $_->text ) }
        map { $wanted->only($_) } $wanted->origins;
}

sub _has_logged ( $self, $survivor, $gtid ) {
    return is_in_binlog_state( $survivor->server->value('@@GLOBAL.gtid_binlog_state'), $gtid );
}

# A GTID that seems to be missing may be one with a higher number than those after it, or be left from an earlier life.
sub _is_within_tail ( $self, $gtid, $survivor ) {
    my ( $domain, $end ) = ( $gtid =~ s/-.*//r, $self->tail->end );
    my $is_unknown = $survivor->channel->executed_gtids->only($domain)->is_empty;
    for my $replica ( grep { $_->channel->held_gtids->only($domain)->text eq $gtid } @{ $self->holdings->replicas } ) {
        my ( $holder, $read ) = ( ( first { $_->id eq $replica->id } $self->everyone ), $replica->channel->read );
        next       if !$read               || !$end || is_before( $end, $holder->received // $read );
        return !!1 if $holder == $survivor || $is_unknown && !$holder->has_restarted || $holder->was_placed;
    }
    return $self->_has_logged( $survivor, $gtid );
}

# Does the donor's binlog hold all that the other lacks?
sub can_supply ( $self, $donor, $survivor ) {
    return !!0 if !$self->uses_gtid || !$donor->snapshot->logs_replicated_events;
    return !!0 if $donor->config->disable_log_bin && $self->may_have_fed($donor);
    return !!0 if defined narrower_filter( map { [ $_->origin->{filters} // {}, $_->snapshot ] } $donor, $survivor );
    my $purged = $self->_purged->{ $donor->id } //= $donor->server->purged_gtids;
    return $survivor->channel->executed_gtids->contains($purged);
}

sub mark_fed ( $self, $survivor ) {
    $self->_fed->{ $survivor->id } = 1;
    return;
}

sub may_have_fed ( $self, $survivor ) {
    return $self->journal->is_resumed || $self->_fed->{ $survivor->id };
}

# Before anything deletes a survivor's relay logs. Where they cannot be pinned, what the others lack is spooled now.
sub protect_relay_logs ( $self, $survivor ) {
    return if $survivor->relay_logs->is_pinned || defined $survivor->relay_logs->why_unreachable;
    return $self->spool_for( grep { $_->id ne $survivor->id } $self->survivors );
}

# A replica for which no source has the events is told so when its turn comes.
sub spool_for ( $self, @survivors ) {
    for my $position (
        map  { $_->received // $_->channel->executed // () }
        grep { $self->tail->end && $_->channel } @survivors
        )
    {
        my $error = attempt { $self->tail->route_from($position) };
        die $error if $error && error_kind($error) ne 'hole';
    }
    return;
}

sub _build__everyone ($self) {
    my $origins = $self->journal->get('replicas');
    return [
        map {
            MasterHA::Recovery::Replica->new(
                server   => $self->cluster->server( $_->config ),
                host     => $self->cluster->host( $_->config ),
                snapshot => $_,
                origin   => $origins->{ $_->id },
                tag      => $self->journal->id,
                map { $_ => $self->$_ } qw(log guard),
            )
        } grep { $origins->{ $_->id } } $self->topology->alive
    ];
}

sub _build_holdings ($self) {
    return $self->_holdings_of( $self->survivors );
}

sub _holdings_of ( $self, @survivors ) {
    return MasterHA::Decision::Holdings->new(
        replicas     => [ map { $_->as_replica } grep { $_->channel } @survivors ],
        uses_gtid    => $self->uses_gtid,
        master_gtids => $self->journal->get('record')->{gtids},
    );
}

sub _build_tail ($self) {
    my $commit = $self->journal->get('commit') // {};
    my $spool  = MasterHA::Recovery::Spool->new(
        state => $self->cluster->state,
        log   => $self->log,
        name  => $self->journal->get('spool')
    );
    return MasterHA::Recovery::Tail->new(
        spool        => $spool,
        log          => $self->log,
        allows_gaps  => $self->uses_gtid && $self->flavor eq 'mysql' ? 1 : 0,
        shared_files => [ uniq map { $_->{read} ? $_->{read}{file} : () } values %{ $self->journal->get('replicas') } ],
        top          => $commit->{tail_top},
        end          => $commit->{tail_end},
    );
}

1;
