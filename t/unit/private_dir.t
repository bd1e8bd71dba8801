#!/usr/bin/perl
use v5.26;
use warnings;

use File::Temp qw(tempdir);
use FindBin;
use lib "$FindBin::Bin/../../node/lib";
use Test::More;

use MasterHA::Node::PrivateDir qw(private_dir replace_file write_atomically);

my $top = tempdir( CLEANUP => 1 );

sub mode_of { my ($path) = @_; return sprintf '%04o', ( stat $path )[2] & oct 7777 }

sub error_of {
    my ($code) = @_;
    return eval { $code->(); 1 } ? 'no error' : $@;
}

sub names_in {
    my ($dir) = @_;
    return [ map { s{.*/}{}r } glob "$dir/*" ];
}

sub slurp {
    my ($path) = @_;
    open my $fh, '<:raw', $path or die "$path: $!";
    return do { local $/ = undef; <$fh> };
}

subtest 'a private directory' => sub {
    is private_dir("$top/a/b/state"), "$top/a/b/state", 'is created with its parents';
    is mode_of("$top/a/b/state"),     '0700',           'for its owner alone';
    is private_dir("$top/a/b/state"), "$top/a/b/state", 'and accepted again';

    symlink "$top/a/b/state", "$top/link" or die $!;
    like error_of( sub { private_dir($_) } ), qr/is a symbolic link/, "$_ is refused" for "$top/link", "$top/link/";

    mkdir "$top/open" and chmod oct 770, "$top/open" or die $!;
    like error_of( sub { private_dir("$top/open") } ), qr/open to other users \(mode 0770\)/, 'so is a shared one';

    write_atomically( "$top/file", q{} );
    like error_of( sub { private_dir("$top/file") } ), qr/is not a directory/, 'and a file';

    my $foreign = $> ? q{/} : "$top/foreign";
    if ( !$> ) { mkdir $foreign, oct 700 and chown 1, 1, $foreign or die $! }
    like error_of( sub { private_dir($foreign) } ), qr/belongs to uid/, "and another user's";
};

subtest 'an atomic write' => sub {
    my $dir = private_dir("$top/writes");
    write_atomically( "$dir/f", "one\0\r\n" );
    is slurp("$dir/f"),   "one\0\r\n", 'keeps the bytes';
    is mode_of("$dir/f"), '0600',      'private by default';

    my $umask  = umask oct 77;
    my @chunks = qw(t w o);
    write_atomically( "$dir/f", sub { shift @chunks }, oct 644 );
    umask $umask;
    is slurp("$dir/f"),   'two',  'takes chunks';
    is mode_of("$dir/f"), '0644', 'and a mode, whatever the umask';

    @chunks = ('part');
    my $failing = sub { shift @chunks // die "no more\n" };
    is error_of( sub { write_atomically( "$dir/f", $failing ) } ), "no more\n", "passes on its source's error";

    my @perl = ( $^X, "-I$FindBin::Bin/../../node/lib", '-MMasterHA::Node::PrivateDir=write_atomically' );
    open my $child, '-|', 'sh', '-c', 'ulimit -f 1; exec "$@"', 'sh', @perl, '-e',
        'eval { write_atomically( shift, "x" x 100_000 ) }; print $@', "$dir/f"
        or die $!;
    like scalar <$child>, qr{\Acannot write \Q$dir\E/f: }, 'reports a write that does not fit';
    is slurp("$dir/f"), 'two', 'leaves the old content after a failure';
    is_deeply names_in($dir), ['f'], 'and nothing beside it';

    symlink "$dir/f", "$dir/link" or die $!;
    write_atomically( "$dir/link", 'three' );
    is slurp("$dir/f"), 'two', 'replaces a link instead of following it';
};

subtest 'a file that is not replaced' => sub {
    my $dir = private_dir("$top/kept");
    mkdir "$dir/taken" or die $!;
    my $handle = replace_file( "$dir/taken", sub { 1 } );
    ok !$handle && $!{EISDIR}, 'the cause is in $!';
    is replace_file( "$dir/unwanted", sub { 0 } ), undef, 'the writer can decline';
    is_deeply [ glob "$dir/*" ], ["$dir/taken"], 'and neither leaves a draft';
};

done_testing;
