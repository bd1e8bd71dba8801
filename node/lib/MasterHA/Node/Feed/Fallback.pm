package MasterHA::Node::Feed::Fallback;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use Fcntl                        qw(F_SETFD LOCK_EX LOCK_NB LOCK_SH LOCK_UN);
use MasterHA::Node::Detach       qw(detach);
use MasterHA::Node::Feed::Had    qw(had_in);
use MasterHA::Node::Feed::Pieces qw(master_format walk_pieces write_plain_log);
use MasterHA::Node::Position     qw(compare_positions position_text);
use MasterHA::Node::Replay;

our @EXPORT_OK = qw(start_fallback fallback_status is_applying);

# `mysqlbinlog | mysql` leaves no position in the server, so our ledger is all that prevents a second apply. Each run
# is a record apply.N, on disk before the run's first statement; the run's processes all hold a lock on apply.lock.

# Takes the arguments of the request `apply`, and the pieces' files.
sub start_fallback ( $place, $order ) {
    my $lock   = $place->lock;
    my $master = master_format($order)->server_id;
    my @runs   = _runs($place);
    my %run    = ( master => $master, map { $_ => position_text( $order->{$_} ) } qw(from to) );

    if ( my ($same) = grep { "@$_{qw(master from to)}" eq "@run{qw(master from to)}" } @runs ) {
        return $place->write_record( 'apply.asked', { run => $same->{name} } );
    }
    die "another apply is still running in ${\$place->dir}\n" if is_applying($place);
    my $start  = _first_unapplied( $order, grep { $_->{master} == $master } @runs );
    my $replay = MasterHA::Node::Replay->new( { %$order, scratch_dir => $place->dir } );

    detach(
        'masterha apply for ' . $place->name,
        [$lock],
        sub ($ready) {
            my $busy = _claim($place);
            my $name = 'apply.' . ( 1 + @runs );
            $place->write_record( 'apply.asked', { run         => $name } );
            $place->write_record( $name,         { %run, state => 'running' } );
            close $lock or die "cannot unlock: $!\n";
            $ready->();

            my $bytes = eval { _replay( $place, $name, $replay, $order, $start ) };
            my %end   = defined $bytes ? ( state => 'done', bytes => $bytes ) : ( state => 'failed', error => $@ );

            # Whoever reads the result and then asks for more must find us gone.
            my $last_lock = $place->lock;
            $place->write_record( $name, { %run, %end } );
            flock $busy, LOCK_UN;
        }
    );
    return;
}

# Of the run that was last asked for.
sub fallback_status ($place) {
    return { state => 'none' } if !$place->exists;
    my $name = ( $place->read_record('apply.asked') // return { state => 'none' } )->{run};

    # In this order: a run writes its result before it unlocks.
    my $run = $place->read_record($name) // return { state => 'none' };
    if ( $run->{state} eq 'running' && !( $name eq ( _runs($place) )[-1]{name} && is_applying($place) ) ) {
        $run = $place->read_record($name);
        @$run{qw(state error)} = ( failed => 'the replay died unfinished; an unknown part has been applied' )
            if $run->{state} eq 'running';
    }
    my $bytes = $run->{bytes} // ( $place->read_record("$name.progress") // {} )->{bytes} // 0;
    return {
        state => $run->{state},
        bytes => 0 + $bytes,
        ( map { $_ => _position( $run->{$_} ) } qw(from to) ),
        $run->{error} ? $run->%{error} : (),
    };
}

# A later request may reach further than an earlier one, from the same start.
sub _first_unapplied ( $order, @runs ) {
    my $start = $order->{from};
    for my $run ( sort { compare_positions( _position( $a->{from} ), _position( $b->{from} ) ) } @runs ) {
        my ( $from, $to ) = map { _position($_) } @$run{qw(from to)};
        next if compare_positions( $to, $start ) <= 0 || compare_positions( $from, $order->{to} ) >= 0;
        die "$run->{from} to $run->{to} has been applied in part or in whole, and none of it may be applied twice\n"
            if $run->{state} ne 'done' || compare_positions( $from, $start ) > 0;
        $start = $to;
    }
    return $start;
}

# Returns the number of bytes replayed.
sub _replay ( $place, $name, $replay, $order, $start ) {
    return 0 if compare_positions( $start, $order->{to} ) >= 0;
    my $have = had_in( $order, $order->{have} );
    my ( $largest, $bytes );
    $replay->run(
        write => sub ($emit) {
            $largest = eval { write_plain_log( walk_pieces( $order, from => $start ), $have, $emit ) }
                // die "nothing was applied: $@";
        },
        largest     => sub () { $largest },
        on_progress => sub ($taken) {
            $bytes = $taken;
            eval { $place->jot_record( "$name.progress", { bytes => $bytes } ) };
        },
    );
    return $bytes;
}

sub _runs ($place) {
    my @numbers = sort { $a <=> $b } map { /(\d+)/ } $place->names_like(qr/\Aapply[.]\d+\z/a);
    return map { +{ %{ $place->read_record("apply.$_") }, name => "apply.$_" } } @numbers;
}

# The clients inherit the lock: mysql may go on applying after we have been killed.
sub _claim ($place) {
    my $path = $place->path('apply.lock');
    open my $busy, '>>', $path or die "cannot write $path: $!\n";
    flock $busy, LOCK_EX and fcntl $busy, F_SETFD, 0 or die "cannot lock $path: $!\n";
    return $busy;
}

sub is_applying ($place) {
    my $path = $place->path('apply.lock');
    open my $busy, '<', $path or return $!{ENOENT} ? 0 : die "cannot read $path: $!\n";
    return !flock $busy, LOCK_SH | LOCK_NB;
}

sub _position ($text) {
    my ( $file, $pos ) = $text =~ /\A(.*):(\d+)\z/a;
    return { file => $file, pos => 0 + $pos };
}

1;
