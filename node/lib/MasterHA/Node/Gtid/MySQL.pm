package MasterHA::Node::Gtid::MySQL;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# A MySQL GTID set: sorted, disjoint [first, last] intervals for each origin ("uuid" or "uuid:tag").

sub parse ( $class, $text ) {
    my $self = bless {}, $class;
    for my $part ( grep { length } split /,/, lc $text =~ s/\s+//gr ) {
        my ( $uuid, @fields ) = split /:/, $part;
        die "'$part' is not a MySQL GTID set\n" if $uuid !~ /\A[0-9a-f-]{36}\z/ || !@fields;
        my $origin = $uuid;
        for my $field (@fields) {
            if    ( $field =~ /\A(\d+)(?:-(\d+))?\z/a ) { $self->_insert( $origin, $1, $2 // $1 ) }
            elsif ( $field =~ /\A[a-z_]\w*\z/a )        { $origin = "$uuid:$field" }
            else                                        { die "'$part' is not a MySQL GTID set\n" }
        }
    }
    return $self;
}

# The binary form, as in Previous_gtids and a request for events. With tags (MySQL 8.3), the count of origins sits
# between two format bytes, and each UUID is followed by a tag.
sub decode ( $class, $bytes ) {
    my $take = sub ($length) {
        die "a GTID set is cut short\n" if length $bytes < $length;
        return substr $bytes, 0, $length, q{};
    };
    my $count    = unpack 'Q<', $take->(8);
    my $has_tags = $count >> 56;
    $count = $count >> 8 & ( 1 << 48 ) - 1 if $has_tags;

    my %intervals;
    while ( $count-- ) {
        my $uuid = join '-', unpack 'H8 H4 H4 H4 H12', $take->(16);
        my $tag  = $has_tags ? $take->( ord( $take->(1) ) >> 1 ) : q{};
        die "a GTID set has a tag that is none\n" if !$class->is_tag($tag);
        push @{ $intervals{ length $tag ? lc "$uuid:$tag" : $uuid } }, unpack '(a16)*',
            $take->( 16 * unpack 'Q<', $take->(8) );
    }

    # Out of order, each would move all those after it.
    my $self = bless {}, $class;
    for my $origin ( keys %intervals ) {
        for my $interval ( sort { $a->[0] <=> $b->[0] } map { [ unpack 'q< q<' ] } @{ $intervals{$origin} } ) {
            my ( $first, $after ) = @$interval;
            die "a GTID set has an interval that is none\n" if $first < 1 || $after <= $first;
            $self->_insert( $origin, $first, $after - 1 );
        }
    }
    return $self;
}

# Also the empty one.
sub is_tag ( $class, $text ) {
    return scalar $text =~ /\A(?:[A-Za-z_]\w{0,31})?\z/a;
}

sub add ( $self, $origin, $number ) {
    my $newest = $self->{$origin} && $self->{$origin}[-1];
    if ( $newest && $newest->[1] + 1 == $number ) { $newest->[1] = $number }
    else                                          { $self->_insert( $origin, $number, $number ) }
    return $self;
}

sub has ( $self, $origin, $number, @ ) {
    my $intervals = $self->{$origin} // return !!0;
    my $interval  = $intervals->[ _first_reaching( $intervals, $number ) ];
    return !!( $interval && $interval->[0] <= $number );
}

# A set has no order, so these are plain. They differ on MariaDB.
sub append      ( $self, @gtid )  { return $self->add(@gtid) }
sub followed_by ( $self, $later ) { return $self->union($later) }
sub reaches     ( $self, $goal )  { return $self->contains($goal) }

sub origins ($self) {
    return keys %$self;
}

# Each as [ origin, first, last ].
sub intervals ($self) {
    return map {
        my $origin = $_;
        map { [ $origin, @$_ ] } @{ $self->{$origin} }
    } sort keys %$self;
}

# Of each origin, the numbers between its first interval and its second.
sub first_holes ($self) {
    my $holes = bless {}, ref $self;
    $holes->{$_} = [ [ $self->{$_}[0][1] + 1, $self->{$_}[1][0] - 1 ] ] for grep { $self->{$_}[1] } keys %$self;
    return $holes;
}

sub only ( $self, @origins ) {
    my $part = bless {}, ref $self;
    $part->{$_} = [ map { [@$_] } @{ $self->{$_} } ] for grep { $self->{$_} } @origins;
    return $part;
}

sub is_empty ($self) {
    return !%$self;
}

sub contains ( $self, $other ) {
    return $other->minus($self)->is_empty;
}

# Known only where one server has numbered them all.
sub precedes ( $self, $other ) {
    my ( $origin, @more ) = $self->union($other)->origins;
    return !!1 if $self->is_empty || $other->is_empty;
    return !@more && $self->{$origin}[-1][1] < $other->{$origin}[0][0];
}

sub union ( $self, $other ) {
    my $union = bless {}, ref $self;
    for my $gtids ( $self, $other ) {
        for my $origin ( keys %$gtids ) { $union->_insert( $origin, @$_ ) for @{ $gtids->{$origin} } }
    }
    return $union;
}

sub minus ( $self, $other ) {
    my $rest = bless {}, ref $self;
    for my $origin ( keys %$self ) {
        my @kept = map { _uncovered( @$_, $other->{$origin} // [] ) } @{ $self->{$origin} };
        $rest->{$origin} = \@kept if @kept;
    }
    return $rest;
}

sub text ($self) {
    return join ',', map {
        join ':', $_,
            map { $_->[0] == $_->[1] ? $_->[0] : "$_->[0]-$_->[1]" }
            @{ $self->{$_} }
    } sort keys %$self;
}

sub _uncovered ( $from, $to, $covers ) {
    my @parts;
    for my $index ( _first_reaching( $covers, $from ) .. $#$covers ) {
        my $cover = $covers->[$index];
        last if $cover->[0] > $to;
        push @parts, [ $from, $cover->[0] - 1 ] if $cover->[0] > $from;
        $from = $cover->[1] + 1;
    }
    return @parts, $from <= $to ? [ $from, $to ] : ();
}

sub _insert ( $self, $origin, $from, $to ) {
    my $intervals = $self->{$origin} //= [];
    my $first     = _first_reaching( $intervals, $from - 1 );
    my $after     = $first;
    while ( $after < @$intervals && $intervals->[$after][0] <= $to + 1 ) {
        my $interval = $intervals->[ $after++ ];
        $from = $interval->[0] if $interval->[0] < $from;
        $to   = $interval->[1] if $interval->[1] > $to;
    }
    splice @$intervals, $first, $after - $first, [ 0 + $from, 0 + $to ];
    return;
}

# The index of the first interval that ends at or after $number. A set can have many thousands of holes.
sub _first_reaching ( $intervals, $number ) {
    my ( $low, $high ) = ( 0, scalar @$intervals );
    while ( $low < $high ) {
        my $middle = ( $low + $high ) >> 1;
        if   ( $intervals->[$middle][1] < $number ) { $low  = $middle + 1 }
        else                                        { $high = $middle }
    }
    return $low;
}

1;
