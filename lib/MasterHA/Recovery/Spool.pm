package MasterHA::Recovery::Spool;
use MasterHA::Class;

use Fcntl                        qw(LOCK_EX LOCK_NB O_CREAT O_EXCL O_NOFOLLOW O_WRONLY);
use MasterHA::Decision::Coverage qw(is_before);
use MasterHA::Error              qw(attempt fail);
use MasterHA::Node::PrivateDir   qw(keep_from_ageing);
use MasterHA::Node::Position     qw(log_number position_text);
use MasterHA::Report::Transfer   qw(transfer_reporter);
use Time::HiRes                  ();
use Types::Standard              qw(ArrayRef Str);

# The pieces of the dead master's event stream that are safe in the manager's work dir. Each is a file that
# mysqlbinlog reads, and counts once its description stands beside it.

use constant LOCK_FILES => 32;

has state => ( is => 'ro', isa => 'MasterHA::State',       required => 1 );
has log   => ( is => 'ro', isa => 'MasterHA::Report::Log', required => 1 );
has name  => ( is => 'ro', isa => Str, required => 1 );

has pieces => ( is => 'lazy', isa => ArrayRef );
has _ahead => ( is => 'rw' );

sub _build_pieces ($self) {
    return [ $self->_pieces_besides ];
}

sub _pieces_besides ( $self, @known ) {
    my %is_known = map  { ( "$_->{name}.json" => 1 ) } @known;
    my @names    = grep { /[.]json\z/ && !$is_known{$_} } $self->state->list( spool => $self->name );
    return map { $self->state->load( spool => $self->name, $_ ) } @names;
}

# Replicas catch up in processes of their own. Those that need the same file of the master's take turns, and so
# share one copy: when $work is called, `pieces` has what the others have cut.
sub in_turn ( $self, $file, $work ) {
    my $path = $self->state->directory('cuts') . '/' . log_number($file) % LOCK_FILES;
    sysopen my $lock, $path, O_WRONLY | O_CREAT | O_NOFOLLOW, oct 600 or fail( "Cannot open $path: $!", kind => 'io' );
    my $has_waited;
    until ( flock $lock, LOCK_EX | LOCK_NB ) {    # whoever holds it has a deadline
        last if !$!{EWOULDBLOCK};
        Time::HiRes::sleep(0.01);
        $has_waited = 1;
    }
    push @{ $self->pieces }, $self->_pieces_besides( @{ $self->pieces } );

    # Work that dies leaves the lock file a byte long, and those who have waited need not fail one after another.
    if ( $has_waited && -s $lock ) {
        undef $lock;
        return $work->();
    }
    truncate $lock, 1;
    $work->();
    truncate $lock, 0;
    return;
}

sub directory ($self) {
    return $self->state->path( spool => $self->name );
}

sub path_of ( $self, $piece ) {
    return $self->directory . "/$piece->{name}";
}

# Does not wait. The same cut takes the answer later.
sub ask_ahead ( $self, $source, $range ) {
    $self->forget_ahead;
    return $self->_ahead( $self->_ask( $source, $range ) );
}

sub forget_ahead ($self) {
    unlink $self->_ahead->{path} if $self->_ahead;
    return $self->_ahead(undef);
}

sub _ask ( $self, $source, $range ) {
    my $name = sprintf '%d%06d-%d.binlog', Time::HiRes::gettimeofday(), $$;
    my $path = $self->state->directory( spool => $self->name ) . "/$name";
    sysopen my $file, $path, O_WRONLY | O_CREAT | O_EXCL, oct 600 or fail( "Cannot write $path: $!", kind => 'disk' );
    my $answer;
    my $error = attempt {
        $answer = $source->ask(
            cut         => { logs => $source->logs, %$range },
            into        => $file,
            on_progress => transfer_reporter( $self->log, 'Reading ' . $source->label, $file, _size_of($range) )
        );
    };
    return { key => _key_of( $source, $range ), name => $name, path => $path, file => $file, answer => $answer }
        if !$error;
    unlink $path;
    die $error;
}

sub _take_ahead ( $self, $source, $range ) {
    my $ahead = $self->_ahead;
    return undef if !$ahead || $ahead->{key} ne _key_of( $source, $range );
    $self->_ahead(undef);
    return $ahead;
}

sub _key_of ( $source, $range ) {
    return join ' ', $source->label, map { $_ ? position_text($_) : 'end' } @$range{qw(from to)};
}

# Cuts from $source. Returns the node's description; the piece is kept if it gets anywhere and $accept agrees.
# $meanwhile is called once the request has left, and may die to call it off.
sub cut ( $self, $source, $range, $accept, $meanwhile = sub () { } ) {
    my $pieces = $self->pieces;
    my $asked  = $self->_take_ahead( $source, $range ) // $self->_ask( $source, $range );
    my ( $name, $path, $file, $piece ) = @$asked{qw(name path file)};
    my $error = attempt {
        $meanwhile->();
        $piece = $asked->{answer}->();
        $piece = { %$piece, name => $name, source => $source->label };
        return unlink $path if !$piece->{end} || !is_before( $range->{from}, $piece->{end} ) || !$accept->($piece);
        $file->sync and close $file or fail( "Cannot write $path: $!", kind => 'disk' );
        keep_from_ageing($path);
        $self->state->mirror->keep_piece( $self->name, $piece ) if $self->state->mirror;
        $self->state->save( $piece, spool => $self->name, "$name.json" );
        push @$pieces, $piece;
        $self->log->info(
            sprintf 'Saved %d transactions (%d bytes) from %s: %s to %s.',
            @$piece{qw(transactions bytes source)},
            map { position_text($_) } @$piece{qw(from end)}
        );
    };
    return $piece if !$error;
    unlink $path;
    die $error;
}

# A range that spans files, or has no end, has no known size.
sub _size_of ($range) {
    my ( $from, $to ) = @$range{qw(from to)};
    return $to && $to->{file} eq $from->{file} ? $to->{pos} - $from->{pos} : undef;
}

1;
