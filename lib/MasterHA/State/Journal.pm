package MasterHA::State::Journal;
use MasterHA::Class;

use Carp            ();
use List::Util      qw(maxstr);
use MasterHA::Error qw(attempt fail or_undef report_bug);
use MasterHA::State;
use POSIX           qw(strftime);
use Time::HiRes     ();
use Types::Standard qw(Bool HashRef Str);

# The record of the one operation that is under way, written ahead of what it describes, so that a rerun can
# finish the job. A closed journal moves to the history. It never holds a password.

use constant { FILE => MasterHA::State->JOURNAL_FILE, KEPT_ENTRIES => 200, KEPT_SPOOLS => 5 };

# What each kind is written with. Reading checks nothing, so that any release's journal opens.
my @EVERY_KIND = qw(format operation id started_at ended_at outcome);
my @EVERY_MOVE = qw(old_master flavor uses_gtid replicas reason commit);
my %KEYS       = (
    failover => [
        @EVERY_MOVE,
        qw(record absent unproved spool are_stopped wanted_gtids unplaced_gtids catching_up made_read_only left_at
            prepared_xa)
    ],
    switchover => [
        @EVERY_MOVE, qw(old_origin chosen orig_master_is_new_slave semi_sync unlisted_replicas addresses events
            hook_has_run given_up is_open blocked_ms old_receives_from old_is_released old_is_pointed fence_warning is_undone
            channel_left_by)
    ],
    rejoin  => [qw(server master gtid globals fed_from leg tags paused was_pointed has_gtid_position released_pins)],
    rebuild => [qw(server master donor method bytes saved old_data)],
);

has state      => ( is => 'ro', isa => 'MasterHA::State', required => 1 );
has data       => ( is => 'ro', isa => HashRef, required => 1 );
has is_resumed => ( is => 'ro', isa => Bool,    default  => 0 );

# A rejoin has one of its own, so that it never stands in the way of a failover.
has file => ( is => 'rw', isa => Str, default => FILE );

sub find ( $class, $state, $file = FILE ) {
    my $data = $state->load($file) or return undef;
    return $class->new( state => $state, file => $file, data => $data, is_resumed => 1 );
}

# In memory only, until the first note. Ids give the order of events, so one is the time only if that is the highest yet.
# A draft from the data of an earlier journal resumes that one.
sub draft ( $class, $state, $operation, %data ) {
    _check_keys( $operation, keys %data );
    my ( $seconds, $microseconds ) = Time::HiRes::gettimeofday();
    my $id = maxstr strftime( '%Y%m%d%H%M%S', gmtime $seconds ) . sprintf( '%06d', $microseconds ),
        map { _id_after($_) } _ids($state);
    return $class->new(
        state      => $state,
        data       => { %data, operation => $operation, id => $id, started_at => $seconds },
        is_resumed => defined $data{id} ? 1 : 0
    );
}

sub rejoin_file ( $class, $server_id ) {
    return 'rejoin-' . $server_id =~ s/[^\w.]/_/gar . '.json';
}

# Closed journals, newest first.
sub history ( $class, $state ) {
    return map { $state->load( 'history', $_ ) // () } reverse _closed($state);
}

# The newest closed failovers and switchovers, newest first.
sub moves ( $class, $state, $limit ) {
    my @moves;
    for my $name ( reverse _closed($state) ) {
        last if @moves >= $limit;
        push @moves, grep { $_->{operation} =~ /\A(?:failover|switchover)\z/ } $state->load( 'history', $name ) // ();
    }
    return @moves;
}

sub last_move ( $class, $state ) {
    my ($move) = $class->moves( $state, 1 );
    return $move;
}

# The ids of the XA transactions that were prepared on the master when it took over.
sub inherited_xa ( $class, $state ) {
    return @{ ( $class->last_move($state) // {} )->{prepared_xa} // [] };
}

# The files of the history that matter most, oldest first: those of the last $limit changes of master, and since the
# first of them as many rejoins, rebuilds and attempts that changed nothing. A server's last rejoin is always among them.
sub latest_files ( $class, $state, $limit ) {
    my ( %count, %has_rejoined, @names );
    for my $name ( reverse _closed($state) ) {
        my ( $kind, $server ) = @{ $state->history_index->{$name} //= _kind_of( $state, $name ) };
        my $is_last_rejoin = defined $server && !$has_rejoined{$server}++;
        unshift @names, $name if ++$count{$kind} <= $limit || $is_last_rejoin;
        last if ( $count{change} // 0 ) == $limit;
    }
    return @names;
}

sub id        ($self) { return $self->data->{id} }
sub operation ($self) { return $self->data->{operation} }
sub path      ($self) { return $self->state->path( $self->file ) }

sub get ( $self, $key ) {
    return $self->data->{$key};
}

# For an operation that finds another's journal open.
sub refuse ( $self, %details ) {
    my $what = $self->operation . ' away from ' . $self->get('old_master')->{label};
    fail( "The $what is unfinished (" . $self->path . '). Run its command again to finish it', %details );
}

# For what is not worth a sync of its own: it is written with the next note, or at the close.
sub note_later ( $self, %facts ) {
    _check_keys( $self->operation, keys %facts );
    @{ $self->data }{ keys %facts } = values %facts;
    return;
}

sub note ( $self, %facts ) {
    $self->note_later(%facts);
    $self->state->save( $self->data, $self->file );
    $self->state->mirror->write_ahead if $self->state->mirror;
    return;
}

sub close ( $self, %facts ) {
    _check_keys( $self->operation, keys %facts );
    my $state = $self->state;
    $state->save( { %{ $self->data }, %facts, ended_at => time }, 'history', $self->id . '.json' );
    $state->remove( $self->file );
    $state->mirror->write_behind if $state->mirror;
    $self->_prune;
    return;
}

sub _check_keys ( $operation, @keys ) {
    my %is_known = map { $_ => 1 } @EVERY_KIND, @{ $KEYS{$operation} // [] };
    report_bug( Carp::shortmess("The journal of a $operation has no key $_") ) for grep { !$is_known{$_} } sort @keys;
    return;
}

sub _prune ($self) {
    my $state = $self->state;
    my ( $entries, $spools ) = map { [ reverse $state->list($_) ] } qw(history spool);
    $state->remove( spool => $_ ) for @$spools[ KEPT_SPOOLS .. $#$spools ];
    return if @$entries <= KEPT_ENTRIES;
    my %is_kept = map { $_ => 1 } $self->latest_files( $state, KEPT_ENTRIES );
    $state->remove( history => $_ ) for grep { !$is_kept{$_} } @$entries;
    return;
}

sub _closed ($state) {
    return grep { /[.]json\z/ } $state->list('history');
}

sub _kind_of ( $state, $name ) {
    my $entry = or_undef { $state->load( 'history', $name ) };    # whoever needs a damaged one says so
    return [ rejoin => $entry->{server}{id} ] if ( $entry->{operation} // q{} ) eq 'rejoin';
    return ['rebuild']                        if ( $entry->{operation} // q{} ) eq 'rebuild';
    return [ $entry->{commit} && !$entry->{is_undone} ? 'change' : 'attempt' ];
}

# Of the newest closed journal, and of the rejoins that are unfinished.
sub _ids ($state) {
    my @ids = maxstr( map { /\A(\d{20})[.]/a } _closed($state) ) // ();
    for my $name ( grep { /\Arejoin-.*[.]json\z/ } $state->list ) {
        attempt { push @ids, $state->load($name)->{id} };
    }
    return @ids;
}

# In halves: twenty digits fit no integer.
sub _id_after ($id) {
    my ( $high, $low ) = unpack 'A10 A10', $id;
    return sprintf '%010d%010d', $low == 9_999_999_999 ? ( $high + 1, 0 ) : ( $high, $low + 1 );
}

1;
